-- Worker operations: claiming a task, renewing its lease, committing its results, and releasing it.

local function get_leased_task(token)
  local task = call('HGET', 'holders', token)
  return task, task and read_hash(task)
end

-- Requeues an interrupted `task`. With a `failure`, increments its field `counter`, and fails it at `limit`.
-- Progress resets the counters, so a long job survives any number of worker crashes.
local function retry_task(task, record, failure, counter, limit)
  revoke_lease(task, record, true)
  if failure and call('HINCRBY', task, counter, 1) >= limit then
    finish_task(task, record, 'failed', failure)
  else
    increment_metric('retries')
    set_status(task, record, 'queued')
  end
end

-- A rendering commits nothing until it ends, so its progress is a later frame than any earlier attempt's.
local function record_rendering_progress(task, record)
  if get_task_kind(task) ~= 'rendering' then return end
  if tonumber(record.frames_done or 0) > tonumber(record.furthest_frame or 0) then
    write_hash(task, {furthest_frame = record.frames_done, crashes = 0})
  end
end

-- Moves the owner of `record` to the end of the round-robin order.
local function rotate_owner(record)
  call('ZADD', 'turns:' .. record.queue, 'XX', precise_now, record.owner)
end

-- Returns the oldest task of the owner who has waited longest in the worker's queues. A paused task of this
-- worker represents its owner; if one of those is next, or has lost its lease, the result is nil.
local function select_next_task()
  local earliest_time = math.huge
  local paused_owners = {}
  for _, token in ipairs(request.paused_tokens) do
    local task, record = get_leased_task(token)
    if not task then return nil end
    local paused_at = math.min(record.paused_at or precise_now, precise_now)  -- The clock may step back.
    write_hash(task, {paused_at = paused_at})
    earliest_time = math.min(earliest_time, paused_at)
    paused_owners[record.owner] = true
  end
  local ready_key = nil
  for _, queue in ipairs(request.queues) do
    local turns = call('ZRANGE', 'turns:' .. queue, 0, #request.paused_tokens, 'WITHSCORES')
    for index = 1, #turns, 2 do
      local owner = turns[index]
      local waiting_since = tonumber(turns[index + 1])
      if waiting_since < earliest_time and not paused_owners[owner] then
        ready_key = 'ready:' .. queue .. ':' .. owner
        earliest_time = waiting_since
      end
    end
  end
  return ready_key and call('ZRANGE', ready_key, 0, 0)[1]
end

local function resume_task(token)
  local task = call('HGET', 'holders', token)
  if task then call('HDEL', task, 'paused_at') end
end

-- Counts the leased tasks on the host of `token`, which starts with a digest of the host name.
local function count_host_tasks(token)
  local task_count = 0
  for _, other_token in ipairs(call('HKEYS', 'holders')) do
    if other_token:match('^%w*') == token:match('^%w*') then task_count = task_count + 1 end
  end
  return task_count
end

function transitions.claim_task()
  local task, record = get_leased_task(request.token)
  if not task then
    task = select_next_task()
    if not task and request.paused_tokens[1] then return resume_task(request.paused_tokens[1]) end
    if not task then return run_without_persistence(function() call('DEL', 'wake') end) end
    record = read_hash(task)
    set_status(task, record, 'running')
    rotate_owner(record)
    if not record.started_at then observe_duration('wait', record.created_at) end
    write_hash(task, {token = request.token, step = 0, started_at = record.started_at or now})
    call('HINCRBY', task, 'attempts', 1)
    call('HSET', 'holders', request.token, task)
    call('ZADD', 'leases', now + request.lease_ms, request.token)
  end
  return {
    job = read_hash('job:' .. record.id),
    rendering = get_task_kind(task) == 'rendering' and read_hash(task) or nil,
    edges = call('SMEMBERS', 'edges:' .. record.id),
    queued_task_count = count_queued('general') + count_queued('deep'),
    host_task_count = count_host_tasks(request.token),
  }
end

-- Returns whether an owner has had queued tasks and no worker for a whole time slice.
local function is_another_owner_starved()
  local waiting_owners = {}
  for _, queue in ipairs(request.queues) do
    for _, owner in ipairs(list_due('turns:' .. queue, now - request.time_slice_ms, -1)) do
      waiting_owners[owner] = true
    end
  end
  if not next(waiting_owners) then return false end
  for _, task in ipairs(call('HVALS', 'holders')) do waiting_owners[call('HGET', task, 'owner')] = nil end
  return next(waiting_owners) ~= nil
end

function transitions.renew_lease()
  local task = call('HGET', 'holders', request.token)
  if not task then return end
  run_without_persistence(function()
    call('ZADD', 'leases', now + request.lease_ms, request.token)
    if request.fields then write_hash(task, request.fields) end
  end)
  if request.fields then publish_change(call('HGET', task, 'id')) end
  return {is_preemption_requested = is_another_owner_starved()}
end

-- Where one span ends and the next begins, the two edges cancel out, in either commit order.
local function toggle_edges(id, edges)
  for _, edge in ipairs(edges) do
    if call('SREM', 'edges:' .. id, edge) == 0 then call('SADD', 'edges:' .. id, edge) end
  end
end

local function add_chunk(task, id, chunk)
  write_hash(task, {chunks = call('RPUSH', 'chunks:' .. id, chunk.file), error_retries = 0, crashes = 0})
  for _, block in ipairs(chunk.blocks) do call('ZADD', 'blocks:' .. id, block, block .. ' ' .. chunk.file) end
  toggle_edges(id, chunk.edges)
  increment_metric('rows', chunk.rows)
end

-- Only a checkpoint at a later frame counts as progress. Otherwise a video that always crashes its worker on
-- the same frame would be retried indefinitely.
local function replace_checkpoint(task, record, frames_done)
  drop_checkpoint(task, record)
  if frames_done > tonumber(record.checkpoint_frames or 0) then write_hash(task, {crashes = 0}) end
  write_hash(task, {checkpoint_frames = frames_done})
end

-- A rejected commit may be a duplicate of an accepted one, whose files must not be deleted.
local function delete_rejected_files()
  local id = request.id
  local chunk = request.chunk
  local fields = request.fields
  if not exists('job:' .. id) then
    schedule_delete('job:' .. id)
    return
  end
  if chunk and not call('LPOS', 'chunks:' .. id, chunk.file) then schedule_delete('file:' .. chunk.file) end
  for _, field in ipairs({'checkpoint', 'file'}) do
    if fields[field] and fields[field] ~= call('HGET', get_requested_task(), field) then
      schedule_delete('file:' .. fields[field])
    end
  end
end

function transitions.commit_step()
  local task, record = get_leased_task(request.token)
  if not task then return delete_rejected_files() end
  if request.step <= tonumber(record.step) then return {accepted = true} end
  local fields = request.fields
  fields.step = request.step
  if request.chunk then add_chunk(task, record.id, request.chunk) end
  toggle_edges(record.id, request.edges)
  if fields.checkpoint then replace_checkpoint(task, record, fields.frames_done or 0) end
  write_hash(task, fields)
  increment_metric('frames', request.frame_count)
  publish_change(record.id)
  if request.status then
    record = read_hash(task)
    revoke_lease(task, record)
    if request.status == 'queued' then
      set_status(task, record, 'queued')
      rotate_owner(record)
    else
      finish_task(task, record, request.status, request.failure)
    end
  end
  return {accepted = true}
end

function transitions.release_lease()
  local task, record = get_leased_task(request.token)
  if not task then return end
  if request.drop_checkpoint then drop_checkpoint(task, record) end
  record_rendering_progress(task, record)
  retry_task(task, record, request.failure, request.is_crash and 'crashes' or 'error_retries', request.max_tries)
  -- A new sequence number puts it behind its owner's other tasks.
  call('ZADD', get_ready_key(record), 'XX', call('HINCRBY', 'sequences', record.owner, 1), task)
end

function transitions.register_worker()
  run_without_persistence(function()
    call('ZREM', 'workers:deep', request.name)
    for _, queue in ipairs(request.queues) do
      call('ZREMRANGEBYSCORE', 'workers:' .. queue, '-inf', now)
      call('ZADD', 'workers:' .. queue, now + request.lease_ms, request.name)
    end
  end)
end

function transitions.count_workers()
  local count = 0
  for _, name in ipairs(call('ZRANGEBYSCORE', 'workers:' .. request.queue, now, '+inf')) do
    if name:sub(1, #request.name_prefix) == request.name_prefix then count = count + 1 end
  end
  return {count = count}
end

