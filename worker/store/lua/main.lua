-- Runs the transition that ARGV[1] names, if the store has this release's format version.

local name = ARGV[1]
local stored_version = tonumber(call('GET', 'version') or request.version)
if stored_version > request.version then return cjson.encode({error = 'later_version'}) end
if migrations[name] then return cjson.encode(migrations[name]() or {}) end
if stored_version < request.version or exists('migrating') then return cjson.encode({error = 'migrating'}) end
return cjson.encode(transitions[name]() or {})
