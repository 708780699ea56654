-- User requests: adding, listing, cancelling and deleting videos, jobs and renderings.

local ID_LENGTH = 24
local CASCADE_BATCH_SIZE = 64
local TOMBSTONE_TTL_MS = 24 * 3600 * 1000

local function create_record(key, fields)
  fields.version = request.version
  fields.owner = request.owner
  fields.created_at = now
  fields.sequence = call('HINCRBY', 'sequences', request.owner, 1)
  write_hash(key, fields)
  return fields
end

local function index_video(video)
  call('ZADD', 'videos:' .. video.owner, video.sequence, video.id)
  call('ZADD', 'search:video:' .. video.owner, video.sequence, video.signature .. video.id)
end

local function index_job(job)
  call('ZADD', 'jobs:all:' .. job.owner, job.sequence, job.id)
  call('ZADD', 'jobs:video:' .. job.video_id .. ':' .. job.owner, job.sequence, job.id)
  call('ZADD', 'search:job:' .. job.owner, job.sequence, job.signature .. job.id)
end

local function replace_signature(key, record, signature)
  local index = 'search:' .. get_task_kind(key) .. ':' .. record.owner
  call('ZREM', index, record.signature .. record.id)
  call('ZADD', index, record.sequence, signature .. record.id)
  write_hash(key, {signature = signature})
end

-- Returns the response to a request that was already processed, or nil for a new request.
local function get_duplicate_response(kind, id)
  local record = read_hash(kind .. ':' .. id)
  if record then return {record = record} end
  local idempotency = request.idempotency
  local original = idempotency and read_hash(idempotency.key)
  if not original then return nil end
  if original.fingerprint ~= idempotency.fingerprint then return {error = 'idempotency'} end
  return {record = read_hash(kind .. ':' .. original.id)}
end

local function store_idempotency_record(key, id)
  local idempotency = request.idempotency
  if not idempotency then return end
  write_hash(key, {idempotency = idempotency.key})
  write_hash(idempotency.key, {
    id = id,
    fingerprint = idempotency.fingerprint,
    url_fingerprint = idempotency.url_fingerprint,
  })
end

local function is_queue_full()
  local general_count = call('ZCARD', 'ready:general:' .. request.owner)
  local deep_count = call('ZCARD', 'ready:deep:' .. request.owner)
  return general_count + deep_count >= request.limit
end

local function is_staged(key)
  return call('ZSCORE', 'staged', key)
end

local function create_video(fields)
  call('ZREM', 'staged', 'video:' .. fields.id)
  index_video(create_record('video:' .. fields.id, fields))
  call('ZADD', 'unused', now, fields.id)
  increment_metric('stored_bytes', fields.size)
end

-- Returns the entries that it added to pending_deletes.
local function remove_video(video)
  if video.idempotency then call('DEL', video.idempotency) end
  call('DEL', 'video:' .. video.id)
  call('ZREM', 'videos:' .. video.owner, video.id)
  call('ZREM', 'search:video:' .. video.owner, video.signature .. video.id)
  call('ZREM', 'unused', video.id)
  increment_metric('stored_bytes', -video.size)
  return {schedule_delete('video:' .. video.id)}
end

local function list_video_jobs(video_id, owner, limit)
  return call('ZRANGE', 'jobs:video:' .. video_id .. ':' .. owner, 0, limit - 1)
end

local function remove_task(task)
  local record = read_hash(task)
  revoke_lease(task, record, true)
  set_status(task, record, nil)
  call('DEL', task)
  return record
end

-- Returns the records that it removed.
local function remove_renderings(job_id)
  local renderings = {}
  for _, task in ipairs(call('SMEMBERS', 'renderings:' .. job_id)) do table.insert(renderings, remove_task(task)) end
  call('DEL', 'renderings:' .. job_id)
  return renderings
end

-- Returns the entries that it added to pending_deletes.
local function remove_job(job)
  remove_task('job:' .. job.id)
  remove_renderings(job.id)
  for _, prefix in ipairs({'chunks:', 'blocks:', 'edges:'}) do call('UNLINK', prefix .. job.id) end
  for _, index in ipairs({'jobs:all:', 'jobs:video:' .. job.video_id .. ':', 'webhooks:'}) do
    call('ZREM', index .. job.owner, job.id)
  end
  call('ZREM', 'search:job:' .. job.owner, job.signature .. job.id)
  call('ZREM', 'ended', job.id)
  if job.idempotency then call('DEL', job.idempotency) end
  local entries = {}
  if call('HINCRBY', 'video:' .. job.video_id, 'jobs', -1) == 0 then
    call('ZADD', 'unused', now, job.video_id)
    if job.owns_video then entries = remove_video(read_hash('video:' .. job.video_id)) end
  elseif job.owns_video then
    local next_owner_id = list_video_jobs(job.video_id, job.owner, 1)[1]
    write_hash('job:' .. next_owner_id, {owns_video = 1})
  end
  table.insert(entries, schedule_delete('job:' .. job.id))
  return entries
end

function transitions.stage_files()
  call('ZADD', 'staged', now + request.grace_ms, request.entry)
end

function transitions.renew_staged_files()
  run_without_persistence(function() call('ZADD', 'staged', 'XX', now + request.grace_ms, request.entry) end)
end

function transitions.discard_staged_files()
  if exists(request.entry) then return end
  call('ZREM', 'staged', request.entry)
  return {entries = {schedule_delete(request.entry, request.grace_ms)}}
end

function transitions.add_video()
  local key = 'video:' .. request.video.id
  local response = get_duplicate_response('video', request.video.id)
  if response then return response end
  if not is_staged(key) then return {error = 'not_staged'} end
  create_video(request.video)
  store_idempotency_record(key, request.video.id)
  return {record = read_hash(key)}
end

function transitions.check_queue_capacity()
  if is_queue_full() then return {error = 'queue_full'} end
end

function transitions.submit_job()
  local job = request.job
  local task = 'job:' .. job.id
  local video_key = 'video:' .. job.video_id
  local response = get_duplicate_response('job', job.id)
  if response then return response end
  if is_queue_full() then return {error = 'queue_full'} end
  if not is_staged(task) or request.video and not is_staged(video_key) then return {error = 'not_staged'} end
  if request.video then
    create_video(request.video)
    job.owns_video = 1
  elseif not read_owned_record(video_key) then
    return {error = 'video'}
  end
  call('ZREM', 'staged', task)
  call('HINCRBY', video_key, 'jobs', 1)
  call('ZREM', 'unused', job.video_id)
  index_job(create_record(task, job))
  set_status(task, job, 'queued')
  store_idempotency_record(task, job.id)
  increment_metric('submitted')
  return {record = read_hash(task)}
end

function transitions.replace_details()
  local task = 'job:' .. request.id
  local job = read_owned_record(task)
  local fields = request.fields
  if job and job.details_revision == fields.details_revision then return {record = job} end
  local reason = nil
  if call('ZREM', 'staged', request.entry) == 0 then reason = 'not_staged' end
  if not job then reason = 'job' elseif is_active(job) then reason = 'job_not_ended' end
  if reason then
    schedule_delete(exists(task) and request.entry or task)
    return {error = reason}
  end
  for _, rendering in ipairs(remove_renderings(job.id)) do
    if rendering.file then schedule_delete('file:' .. rendering.file) end
  end
  schedule_delete('details:' .. job.id .. ':' .. (job.details_revision or ''))
  replace_signature(task, job, fields.signature)
  write_hash(task, fields)
  publish_change(job.id)
  return {record = read_hash(task)}
end

function transitions.store_overlap_edges()
  local task = 'job:' .. request.id
  local job = read_owned_record(task)
  if not job then return {error = 'job'} end
  local edges = request.edges
  for edge in job.edges:gmatch('%S+') do
    if not edge:find('^o:') then table.insert(edges, edge) end
  end
  write_hash(task, {edges = table.concat(edges, ' '), has_overlap_edges = 1})
  return {record = read_hash(task)}
end

function transitions.cancel_task()
  local task = get_requested_task()
  local record = read_owned_record(task)
  if not record then return {error = get_task_kind(task)} end
  if is_active(record) then
    revoke_lease(task, record, true)
    finish_task(task, record, 'cancelled')
  end
  return {record = read_hash(task)}
end

local function get_tombstone_key()
  return 'tombstone:' .. request.kind .. ':' .. request.id .. ':' .. request.owner
end

local function add_to_tombstone(entries)
  call('SADD', get_tombstone_key(), unpack(entries))
  call('PEXPIRE', get_tombstone_key(), TOMBSTONE_TTL_MS)
end

function transitions.delete_record()
  local key = request.kind .. ':' .. request.id
  local record = read_owned_record(key)
  if not record then
    if not exists(get_tombstone_key()) then return {error = request.kind} end
  elseif request.kind == 'job' then
    add_to_tombstone(remove_job(record))
  else
    if tonumber(record.jobs or 0) > 0 and not request.cascade then return {error = 'video_in_use'} end
    for _, job_id in ipairs(list_video_jobs(record.id, record.owner, CASCADE_BATCH_SIZE)) do
      add_to_tombstone(remove_job(read_hash('job:' .. job_id)))
    end
    local video = read_hash(key)  -- The last job may have owned it.
    if video and tonumber(video.jobs or 0) == 0 then add_to_tombstone(remove_video(video)) end
  end
  return {entries = call('SMEMBERS', get_tombstone_key()), is_complete = not exists(key)}
end

function transitions.confirm_deletion()
  for _, entry in ipairs(request.entries) do call('SREM', get_tombstone_key(), entry) end
end

function transitions.request_rendering()
  local job = read_owned_record('job:' .. request.id)
  if not job then return {error = 'job'} end
  if is_active(job) then return {error = 'job_not_ended'} end
  local task = get_requested_task()
  local renderings_key = 'renderings:' .. job.id
  local existing = read_hash(task)
  if existing and (is_active(existing) or existing.status == 'succeeded') then return {record = existing} end
  if is_queue_full() then return {error = 'queue_full'} end
  if existing then
    remove_task(task)
  elseif call('SCARD', renderings_key) >= request.max_renderings then
    return {error = 'too_many_renderings'}
  end
  call('SADD', renderings_key, task)
  set_status(task, create_record(task, request.fields), 'queued')
  return {record = read_hash(task)}
end

-- Returns whether the signature at the start of `member` has the bits of each {index, mask} in `masks`.
local function matches_masks(member, masks)
  for _, pair in ipairs(masks) do
    local index, mask = unpack(pair)
    if bit.band(member:byte(index), mask) ~= mask then return false end
  end
  return true
end

function transitions.read_page()
  local records = {}
  local max_score = '(' .. request.cursor
  local members = call('ZREVRANGEBYSCORE', request.index, max_score, '-inf', 'LIMIT', 0, request.max_scan)
  for scanned_count, member in ipairs(members) do
    if matches_masks(member, request.masks) then
      table.insert(records, read_hash(request.kind .. ':' .. member:sub(-ID_LENGTH)))
    end
    if #records == request.limit or scanned_count == request.max_scan then
      return {records = records, cursor = call('ZSCORE', request.index, member)}
    end
  end
  return {records = records}
end

