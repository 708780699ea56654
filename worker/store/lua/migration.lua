-- The migrations from format versions 1 and 2, which migration.py runs.

local migrations = {}

local VERSION_1_SWEEP_TIMEOUT_MS = 3000

local function is_old_release_running()
  local swept_at = call('HGET', 'sweep', 'time')
  local is_api_running = swept_at and math.abs(now - swept_at) < VERSION_1_SWEEP_TIMEOUT_MS
  return is_api_running or call('ZCOUNT', 'workers', now, '+inf') > 0
end

function migrations.begin_migration()
  local version = tonumber(call('GET', 'version'))
  if version == 1 then
    if is_old_release_running() then return {is_old_release_running = true} end
    for _, key in ipairs({'litter', 'uploads'}) do
      for _, name in ipairs(call('ZRANGE', key, 0, -1)) do schedule_delete('file:' .. name) end
    end
    for _, owner in ipairs(call('LRANGE', 'turns', 0, -1)) do call('DEL', 'ready:' .. owner) end
    for _, key in ipairs({'litter', 'uploads', 'turns', 'workers', 'wake'}) do call('DEL', key) end
    for metric, value in pairs(read_hash('metrics') or {}) do
      if metric:find(':overlay:') then
        call('HDEL', 'metrics', metric)
        increment_metric((metric:gsub(':overlay:', ':rendering:')), value)
      end
    end
  end
  if version and version < request.version then call('SET', 'migrating', version, 'NX') end
  if version ~= request.version then call('SET', 'version', request.version) end
  return {is_migrating = exists('migrating')}
end

-- Adds `fields` to the record `key`, deletes the fields in `...`, and returns the record. Returns nil if it
-- has been deleted, or migrated by another API.
local function migrate_record(key, fields, ...)
  local version = call('HGET', key, 'version')
  if not version then schedule_delete(key) end
  if version ~= '1' then return nil end
  fields.version = request.version
  write_hash(key, fields)
  call('HDEL', key, 'mishaps', ...)
  return read_hash(key)
end

local function requeue_task(task, record)
  if not is_active(record) then return end
  revoke_lease(task, record, true)
  drop_checkpoint(task, record)
  set_status(task, record, 'queued')
end

function migrations.migrate_video()
  local video = migrate_record('video:' .. request.fields.id, request.fields, 'name')
  if video then index_video(video) end
end

local function migrate_overlay(job)
  local task = 'rendering:' .. job.id .. ':' .. request.overlay_key
  call('RENAME', 'overlay:' .. job.id, 'keepsight:' .. task)
  call('SADD', 'renderings:' .. job.id, task)
  requeue_task(task, migrate_record(task, {queue = 'general', options = request.overlay_options}))
end

function migrations.migrate_job()
  local fields = request.fields
  local task = 'job:' .. fields.id
  fields.queue = 'general'
  if call('HEXISTS', task, 'webhook_url') == 1 then call('HSETNX', task, 'webhook_status', 'pending') end
  local job = migrate_record(task, fields, 'plan', 'video_name', 'webhook_url')
  if not job then return end
  index_job(job)
  if is_active(job) then
    for _, edge in ipairs(request.edges) do call('SADD', 'edges:' .. job.id, edge) end
    requeue_task(task, job)
  else
    write_hash(task, {edges = job.edges .. ' ' .. table.concat(request.edges, ' ')})
  end
  local webhook_due = call('ZSCORE', 'webhooks', job.id)
  if webhook_due then call('ZADD', 'webhooks:' .. job.owner, webhook_due, job.id) end
  if exists('overlay:' .. job.id) then migrate_overlay(job) end
end

function migrations.migrate_signature()
  local key = request.kind .. ':' .. request.id
  local record = read_hash(key)
  if not record or record.version ~= '2' then return end
  replace_signature(key, record, request.signature)
  write_hash(key, {version = request.version})
  for _, task in ipairs(call('SMEMBERS', 'renderings:' .. request.id)) do
    write_hash(task, {version = request.version})
  end
end

function migrations.end_migration()
  local old_version = call('GET', 'migrating')
  call('DEL', 'migrating')
  if old_version ~= '1' then return end
  call('DEL', 'webhooks')
  call('SET', 'rewrite_needed', 1)
end
