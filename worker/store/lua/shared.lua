-- database.py concatenates these files into one script, so each transition is atomic. transitions.py
-- documents each transition's parameters. This file has the shared helpers.
--
-- Keys, each prefixed with "keepsight:". A task is the key of a job record or a rendering record.
--   video:ID, job:ID              hash    the records, with no user-supplied text
--   rendering:ID:OPTIONS          hash    a rendering of the job ID
--   renderings:ID                 set     the keys of a job's renderings
--   videos:OWNER                  zset    ids by sequence number
--   jobs:STATUS:OWNER             zset    ids by sequence number; the status "all" has every job
--   jobs:video:ID:OWNER           zset    the ids of a video's jobs, by sequence number
--   search:KIND:OWNER             zset    a signature followed by an id, by sequence number
--   sequences                     hash    each owner's last sequence number
--   idempotency:KIND:DIGEST       hash    the id and fingerprints of the first request with a key
--   upload:ID                     hash    a resumable upload
--   parts:ID                      zset    an unfinished upload's part ids, by offset
--   uploads:OWNER                 zset    the ids of unfinished uploads, by expiry time
--   chunks:ID                     list    a job's row files, in commit order
--   blocks:ID                     zset    "BLOCK FILE" by block of frames
--   edges:ID                      set     the span edges of a running job's rows
--   ready:QUEUE:OWNER             zset    queued tasks by sequence number
--   turns:QUEUE                   zset    the round-robin order: owners with queued tasks, by start of wait
--   wake                          list    Celery's queue
--   leases                        zset    tokens by expiry time
--   holders                       hash    each token's task
--   workers:QUEUE                 zset    worker processes by expiry time
--   staged                        zset    the keys of records whose files are being written, by expiry time
--   pending_deletes               zset    entries that file_names.py expands to file names, by due time
--   tombstone:KIND:ID:OWNER       set     the entries of a delete request that has not succeeded yet
--   webhooks:OWNER                zset    jobs with an undelivered webhook, by due time
--   ended, unused                 zset    ended jobs, and videos with no job, by start of retention
--   metrics                       hash    counters and gauges
--   sweep                         hash    the last sweep's server and time, and the start of uninterrupted sweeps
--   version, store                string  the format version, and the name of the file store's marker
--   migrating, rewrite_needed     string  set while a migration is incomplete
-- Times are Unix times in milliseconds.

local request = cjson.decode(ARGV[2])
local clock = redis.call('TIME')
local precise_now = clock[1] * 1000 + clock[2] / 1000
local now = math.floor(precise_now)
local transitions = {}

local MAX_WAKE_MESSAGES = 256

local function call(command, key, ...)
  return redis.call(command, 'keepsight:' .. key, ...)
end

-- Runs `action`, whose writes need not survive a restart or a failover. They bypass the append-only file, so
-- they cost no fsync, and an idle service writes nothing to disk.
local function run_without_persistence(action)
  redis.set_repl(redis.REPL_NONE)
  action()
  redis.set_repl(redis.REPL_ALL)
end

local function exists(key)
  return call('EXISTS', key) == 1
end

local function read_hash(key)
  local fields = call('HGETALL', key)
  if #fields == 0 then return nil end
  local record = {}
  for index = 1, #fields, 2 do record[fields[index]] = fields[index + 1] end
  return record
end

local function read_owned_record(key)
  local record = read_hash(key)
  if record and record.owner == request.owner then return record end
  return nil
end

local function write_hash(key, fields)
  local arguments = {}
  for field, value in pairs(fields) do
    table.insert(arguments, field)
    table.insert(arguments, value)
  end
  call('HSET', key, unpack(arguments))
end

-- Returns up to `limit` members of the sorted set `key` with a score of at most `time`.
local function list_due(key, time, limit)
  return call('ZRANGEBYSCORE', key, '-inf', time, 'LIMIT', 0, limit)
end

local function increment_metric(name, amount)
  call('HINCRBYFLOAT', 'metrics', name, amount or 1)
end

-- Adds the time since `start_time` to `histogram`, in the bucket of the next power of four seconds.
local function observe_duration(histogram, start_time)
  local seconds = math.max(now - start_time, 0) / 1000
  local exponent = math.ceil(math.log(math.max(seconds, 1 / 64)) / math.log(4))
  increment_metric(histogram .. ':sum', seconds)
  increment_metric(histogram .. ':' .. exponent)
end

-- Subscribers also poll, so a denied PUBLISH must not abort a transition that has already written.
local function publish_change(job_id)
  redis.pcall('PUBLISH', 'keepsight:changed', job_id)
end

local function schedule_delete(entry, delay_ms)
  call('ZADD', 'pending_deletes', now + (delay_ms or 0), entry)
  return entry
end

local function get_task_kind(task)
  return task:match('^%a+')
end

-- Returns the task that the request names: a job, or one of its renderings.
local function get_requested_task()
  if request.rendering then return 'rendering:' .. request.id .. ':' .. request.rendering end
  return 'job:' .. request.id
end

local function is_active(record)
  return record.status == 'queued' or record.status == 'running'
end

local function count_queued(queue)
  return tonumber(call('HGET', 'metrics', 'queued:' .. queue) or 0)
end

local function count_workers(queue)
  return call('ZCOUNT', 'workers:' .. queue, now, '+inf')
end

-- Refills Celery's queue. A deep job wakes every worker, since a message cannot select one with the model.
local function wake_workers()
  local message_count = count_queued('general')
  if count_queued('deep') > 0 then message_count = message_count + count_workers('general') end
  run_without_persistence(function()
    for _ = call('LLEN', 'wake') + 1, math.min(message_count, MAX_WAKE_MESSAGES) do
      local message = request.wake_message:gsub('TAG', 'wake-' .. call('HINCRBY', 'metrics', 'wake_ups', 1))
      call('LPUSH', 'wake', message)
    end
  end)
end

local function get_ready_key(record)
  return 'ready:' .. record.queue .. ':' .. record.owner
end

-- Moves `task` to the indexes and gauges of `status`. If `status` is nil, only removes it from the old ones.
local function set_status(task, record, status)
  local kind = get_task_kind(task)
  local ready_key = get_ready_key(record)
  local turns_key = 'turns:' .. record.queue
  if record.status then
    increment_metric('tasks:' .. kind .. ':' .. record.status, -1)
    if kind == 'job' then call('ZREM', 'jobs:' .. record.status .. ':' .. record.owner, record.id) end
    if call('ZREM', ready_key, task) == 1 then
      increment_metric('queued:' .. record.queue, -1)
      if not exists(ready_key) then call('ZREM', turns_key, record.owner) end
    end
  end
  record.status = status
  if status then
    increment_metric('tasks:' .. kind .. ':' .. status)
    write_hash(task, {status = status})
    if kind == 'job' then call('ZADD', 'jobs:' .. status .. ':' .. record.owner, record.sequence, record.id) end
    if status == 'queued' then
      increment_metric('queued:' .. record.queue)
      call('ZADD', turns_key, 'NX', precise_now, record.owner)
      call('ZADD', ready_key, record.sequence, task)
      wake_workers()
    end
  end
  publish_change(record.id)
end

-- Ends the lease on `task`. The token fences the record but not the files, so if the holder `is_interrupted`,
-- the files of its next commit are deleted after the grace period.
local function revoke_lease(task, record, is_interrupted)
  if not record.token then return end
  call('ZREM', 'leases', record.token)
  call('HDEL', 'holders', record.token)
  call('HDEL', task, 'token', 'step', 'paused_at')
  if is_interrupted then
    schedule_delete('step:' .. record.id .. ':' .. record.token .. ':' .. (record.step + 1), request.grace_ms)
  end
end

local function drop_checkpoint(task, record)
  if record.checkpoint then schedule_delete('file:' .. record.checkpoint) end
  call('HDEL', task, 'checkpoint', 'checkpoint_frames')
end

local function finish_task(task, record, status, failure)
  local kind = get_task_kind(task)
  write_hash(task, {finished_at = now, error = failure and cjson.encode(failure)})
  set_status(task, record, status)
  increment_metric('ended:' .. kind .. ':' .. status)
  if failure then increment_metric('failures:' .. failure.code) end
  if kind ~= 'job' then return end
  write_hash(task, {edges = table.concat(call('SMEMBERS', 'edges:' .. record.id), ' ')})
  call('DEL', 'edges:' .. record.id)
  call('ZADD', 'ended', now, record.id)
  if record.started_at then observe_duration('run', record.started_at) end
  drop_checkpoint(task, record)
  if record.webhook_status then call('ZADD', 'webhooks:' .. record.owner, now, record.id) end
end

