/** How many writes a reader may miss and still be sent only what changed. */
const LOG_LENGTH = 256;

/**
 * `Registry.exchange`, as one atomic step. The whole registry is one hash, so Redis cannot evict a part of it:
 *
 *     epoch, born    a random id, and Redis's time in ms, set when the hash was found missing
 *     cursor         "<number of writes>:<random>"; the random part tells apart histories that forked at a failover
 *     log:<slot>     a ring of the last writes, each as JSON: the cursor before it, then the keys that it touched
 *     =<key>         an entry
 *
 * ARGV is a new random id, the caller's cursor, and its changes as a JSON list of key, value, key, value.
 * The reply is epoch, age, cursor, outcome, and then the missed entries as key, value. A removal has the value "".
 */
export const EXCHANGE_SCRIPT = `
local hash, id, seen = KEYS[1], ARGV[1], ARGV[2]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
if redis.call('EXISTS', hash) == 0 then
  redis.call('HSET', hash, 'epoch', id, 'born', string.format('%d', now), 'cursor', '0:' .. id)
end
local epoch, born, cursor = unpack(redis.call('HMGET', hash, 'epoch', 'born', 'cursor'))
local reply = { epoch, string.format('%d', math.max(0, now - born)), cursor, 'accepted' }

local function count(of) return tonumber(string.match(of, '^%d+')) end
local function slot(number) return 'log:' .. (number % ${LOG_LENGTH}) end
local function add(key, value)
  reply[#reply + 1] = key
  reply[#reply + 1] = value or ''
end

if seen == cursor then
  local changes, touched = cjson.decode(ARGV[3]), { cursor }
  if #changes == 0 then return reply end
  reply[3] = string.format('%d:%s', count(cursor) + 1, id)
  for i = 1, #changes, 2 do touched[#touched + 1] = changes[i] end
  -- First a write that needs memory: a full Redis refuses only a script that has not yet written.
  redis.call('HSET', hash, 'cursor', reply[3], slot(count(cursor)), cjson.encode(touched))
  for i = 1, #changes, 2 do
    if changes[i + 1] == '' then redis.call('HDEL', hash, '=' .. changes[i])
    else redis.call('HSET', hash, '=' .. changes[i], changes[i + 1]) end
  end
  redis.pcall('PUBLISH', hash, reply[3])
  return reply
end

local following = count(seen) and redis.call('HGET', hash, slot(count(seen)))
if following and cjson.decode(following)[1] == seen then
  reply[4] = 'behind'
  local added = {}
  for number = count(seen), count(cursor) - 1 do
    local touched = cjson.decode(redis.call('HGET', hash, slot(number)))
    for i = 2, #touched do
      if not added[touched[i]] then add(touched[i], redis.call('HGET', hash, '=' .. touched[i])) end
      added[touched[i]] = true
    end
  end
  return reply
end

reply[4] = 'whole'
local fields = redis.call('HGETALL', hash)
for i = 1, #fields, 2 do
  if string.sub(fields[i], 1, 1) == '=' then add(string.sub(fields[i], 2), fields[i + 1]) end
end
return reply
`;
