#!lua flags=no-writes
-- A separate script. Each argument is a command line; returns the names of those that the ACL denies.

local denied_commands = {}
for _, line in ipairs(ARGV) do
  local words = {}
  for word in line:gmatch('%S+') do table.insert(words, word) end
  if not redis.acl_check_cmd(unpack(words)) then table.insert(denied_commands, words[1]) end
end
return denied_commands
