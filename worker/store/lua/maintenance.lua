-- Sweeper operations: recovering from dead processes, applying retention, and claiming deletes and webhooks.

local SWEEP_BATCH_SIZE = 200
local RETENTION_RECHECK_MS = 60 * 1000
local DOWNLOAD_WINDOW_MS = 3600 * 1000

-- Holders may have been unable to renew during an outage of Redis or of all sweepers, and a clock step
-- distorts their expiry times. After any of those, nothing expires for the duration of one lease.
local function has_grace_period_elapsed()
  local last_sweep = read_hash('sweep')
  local start_time = now
  if last_sweep and last_sweep.server == request.server_id then
    local elapsed_ms = now - last_sweep.time
    if elapsed_ms >= 0 and elapsed_ms < request.lease_ms then start_time = tonumber(last_sweep.since) end
  end
  run_without_persistence(function()
    write_hash('sweep', {server = request.server_id, time = now, since = start_time})
  end)
  return now - start_time >= request.lease_ms
end

-- Limits the scores of the sorted set `key` to `max_delay_ms` from now, except for members that match
-- `exempt_pattern`.
local function clamp_scores(key, max_delay_ms, exempt_pattern)
  local max_score = now + max_delay_ms
  for _, member in ipairs(call('ZRANGEBYSCORE', key, max_score + 1, '+inf')) do
    if not (exempt_pattern and member:find(exempt_pattern)) then call('ZADD', key, max_score, member) end
  end
end

-- After the clock steps back, or a failover to a server with a slower clock, stored times are in the future.
local function clamp_future_times()
  clamp_scores('leases', request.lease_ms)
  clamp_scores('staged', request.grace_ms)
  -- An upload's entry is due when the upload expires, which is much later.
  clamp_scores('pending_deletes', math.max(request.grace_ms, request.delete_retry_ms), '^upload:')
  for _, queue in ipairs({'general', 'deep'}) do
    clamp_scores('workers:' .. queue, request.lease_ms)
    clamp_scores('turns:' .. queue, 0)
  end
end

-- Returns whether `job` has an undelivered webhook, or a rendering that is active or recently finished.
local function is_exempt_from_retention(job)
  if call('ZSCORE', 'webhooks:' .. job.owner, job.id) then return true end
  for _, task in ipairs(call('SMEMBERS', 'renderings:' .. job.id)) do
    local finished_at = call('HGET', task, 'finished_at')
    local window_ms = math.min(request.retention_ms, DOWNLOAD_WINDOW_MS)
    if not finished_at or now - finished_at < window_ms then return true end
  end
end

local function apply_retention(response)
  local cutoff = now - request.retention_ms
  for _, id in ipairs(list_due('ended', cutoff, SWEEP_BATCH_SIZE)) do
    local job = read_hash('job:' .. id)
    if is_exempt_from_retention(job) then
      local score = cutoff + math.min(request.retention_ms, RETENTION_RECHECK_MS)
      run_without_persistence(function() call('ZADD', 'ended', score, id) end)
    else
      remove_job(job)
      increment_metric('retention:job')
      table.insert(response.removed_job_ids, id)
    end
  end
  for _, id in ipairs(list_due('unused', cutoff, SWEEP_BATCH_SIZE)) do
    remove_video(read_hash('video:' .. id))
    increment_metric('retention:video')
    table.insert(response.removed_video_ids, id)
  end
end

function transitions.sweep()
  local response = {expired_job_ids = {}, removed_job_ids = {}, removed_video_ids = {}}
  if has_grace_period_elapsed() then
    for _, token in ipairs(list_due('leases', now, SWEEP_BATCH_SIZE)) do
      local task, record = get_leased_task(token)
      record_rendering_progress(task, record)
      -- A paused task did not cause its worker's crash, so it is not counted.
      retry_task(task, record, not record.paused_at and request.failure, 'crashes', request.max_attempts)
      table.insert(response.expired_job_ids, record.id)
    end
    for _, entry in ipairs(list_due('staged', now, SWEEP_BATCH_SIZE)) do
      call('ZREM', 'staged', entry)
      schedule_delete(entry)
    end
  else
    run_without_persistence(clamp_future_times)
  end
  if request.retention_ms then apply_retention(response) end
  wake_workers()
  return response
end

-- Returns up to `limit` due members of `key`, and reschedules them in case the caller dies.
local function claim_due(key, limit)
  local members = list_due(key, now, limit)
  for _, member in ipairs(members) do call('ZADD', key, now + request.retry_ms, member) end
  return members
end

function transitions.claim_deletes()
  return {entries = claim_due('pending_deletes', request.limit)}
end

function transitions.finish_deletes()
  for _, entry in ipairs(request.entries) do call('ZREM', 'pending_deletes', entry) end
end

-- The limit applies to each owner separately, so that one owner's slow receiver delays no other owner.
function transitions.claim_webhooks()
  local job_ids = {}
  for _, owner in ipairs(call('HKEYS', 'sequences')) do
    job_ids[owner] = claim_due('webhooks:' .. owner, request.limit - (request.in_flight_counts[owner] or 0))
  end
  return {job_ids = job_ids}
end

function transitions.record_webhook_attempt()
  local task = 'job:' .. request.id
  local schedule = 'webhooks:' .. request.owner
  if not call('ZSCORE', schedule, request.id) then return end
  if tonumber(call('HGET', task, 'webhook_attempts') or 0) >= request.attempt then return end
  write_hash(task, {webhook_attempts = request.attempt, webhook_status = request.status})
  increment_metric('webhooks:' .. request.status)
  if request.retry_ms then
    call('ZADD', schedule, now + request.retry_ms, request.id)
  else
    call('ZREM', schedule, request.id)
  end
end

function transitions.read_metrics()
  local metrics = read_hash('metrics') or {}
  metrics.workers = count_workers('general')
  metrics.deep_workers = count_workers('deep')
  return metrics
end

