-- Resumable uploads. Their keys expire by TTL, and their files through an entry of pending_deletes.

-- Returns the upload `id` if the requester owns it, unless it became a video that has since been deleted.
local function read_upload(id)
  local upload = read_owned_record('upload:' .. id)
  if upload and upload.video_id and not exists('video:' .. upload.video_id) then return nil end
  return upload
end

local function renew_upload(upload)
  local expires_at = now + request.ttl_ms
  write_hash('upload:' .. upload.id, {expires_at = expires_at})
  call('PEXPIREAT', 'upload:' .. upload.id, expires_at)
  call('PEXPIREAT', 'parts:' .. upload.id, expires_at)
  if upload.idempotency then call('PEXPIREAT', upload.idempotency, expires_at) end
  call('ZADD', 'uploads:' .. upload.owner, expires_at, upload.id)
  schedule_delete('upload:' .. upload.id, request.ttl_ms + request.grace_ms)
  return {record = read_hash('upload:' .. upload.id)}
end

local function release_parts(upload)
  call('UNLINK', 'parts:' .. upload.id)
  call('ZREM', 'uploads:' .. upload.owner, upload.id)
  schedule_delete('upload:' .. upload.id, request.grace_ms)
end

function transitions.create_upload()
  local idempotency = request.idempotency
  local original = idempotency and read_hash(idempotency.key)
  local existing = read_upload(request.id) or original and read_upload(original.id)
  if existing then
    if original and original.fingerprint ~= idempotency.fingerprint then return {error = 'idempotency'} end
    return {record = existing}
  end
  call('ZREMRANGEBYSCORE', 'uploads:' .. request.owner, '-inf', now)
  if call('ZCARD', 'uploads:' .. request.owner) >= request.limit then return {error = 'too_many_uploads'} end
  local key = 'upload:' .. request.id
  write_hash(key, {version = request.version, id = request.id, owner = request.owner})
  write_hash(key, {length = request.length, offset = 0})
  store_idempotency_record(key, request.id)
  return renew_upload(read_hash(key))
end

function transitions.read_upload()
  local upload = read_upload(request.id)
  return upload and {record = upload} or {error = 'upload'}
end

-- Of several requests that write a part at the same offset, the first to arrive here wins.
function transitions.append_upload_part()
  local upload = read_upload(request.id)
  if not upload then return {error = 'upload'} end
  if call('ZSCORE', 'parts:' .. upload.id, request.part_id) then return {record = upload} end
  if tonumber(upload.offset) ~= request.offset then return {error = 'offset_mismatch'} end
  call('ZADD', 'parts:' .. upload.id, request.offset, request.part_id)
  call('HINCRBY', 'upload:' .. upload.id, 'offset', request.size)
  return renew_upload(upload)
end

function transitions.finish_upload()
  local upload = read_upload(request.id)
  if not upload then return {error = 'upload'} end
  if upload.video_id then return {record = upload} end
  if not is_staged('video:' .. request.video.id) then return {error = 'not_staged'} end
  create_video(request.video)
  write_hash('upload:' .. upload.id, {video_id = request.video.id})
  release_parts(upload)
  return {record = read_hash('upload:' .. upload.id)}
end

function transitions.delete_upload()
  local upload = read_upload(request.id)
  if not upload then return end
  call('DEL', 'upload:' .. upload.id)
  if upload.idempotency then call('DEL', upload.idempotency) end
  release_parts(upload)
end

