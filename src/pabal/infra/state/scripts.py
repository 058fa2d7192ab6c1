"""The Lua scripts that keep dedup markers, idempotency keys and rate limits in Redis.

Each script takes one argument for each key, and gives one answer for each. All are safe to repeat.

A bucket of markers is a tree of *pages*: integer sets small enough to cost 8 bytes a member.
Markers go into the first page until it is full, and then into one of two pages below it, chosen by
a digit of the delivery's id. So a look-up visits 8 pages even in a bucket of 100,000 markers. A
page's name is its parent's with a digit added, which keeps it in the same hash slot. Every write
passes through the pages above its own and extends their lives, so a page never outlives its parent.

A marker's last digit is its *class*: how the delivery ended, from 1 to 9. A page also holds the
classes of its markers as members, so that a look-up tries only those. Markers stay text throughout,
since Lua's numbers have too few bits for them.

Idempotency keys are fields of 65,536 hashes, the *shards*, at a third of the cost of a Redis key
each. Before Redis 7.4 a field cannot expire, so its entry starts with the time to keep it until.
"""

from hashlib import sha1


class Script:
    def __init__(self, source: str) -> None:
        self.source = source.encode()
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()


_PAGES = """
-- With the nine classes, 511 members: under set-max-intset-entries, and 4,096 bytes in all.
local FULL = 502

local function numbers(text)
    local list, count = {}, 0
    for number in string.gmatch(text, '%d+') do
        count = count + 1
        list[count] = number
    end
    return list
end

-- Shares out the items by one digit, counted from the end, and visits both pages.
local function descend(visit, page, digit, items, context)
    local halves = {{}, {}}
    for _, item in ipairs(items) do
        local half = halves[(string.byte(item, -digit) or 0) % 2 + 1]
        half[#half + 1] = item
    end
    for side, half in ipairs(halves) do
        if #half > 0 then visit(page .. side, digit + 1, half, context) end
    end
end
"""

# Not flagged `no-writes`, so that a replica, whose markers may be stale, refuses it.
READ_MARKERS = Script(
    "#!lua flags=allow-oom"
    + _PAGES
    + """
local function match(page, ids, class, found)
    for first = 1, #ids, FULL do
        local markers = {}
        for i = first, math.min(first + FULL - 1, #ids) do
            markers[i - first + 1] = ids[i] .. class
        end
        for i, present in ipairs(redis.call('SMISMEMBER', page, unpack(markers))) do
            if present == 1 then found[#found + 1] = markers[i] end
        end
    end
end

local CLASSES = {'1', '2', '3', '4', '5', '6', '7', '8', '9'}

local function search(page, digit, ids, found)
    local size = redis.call('SCARD', page)
    if size == 0 then return end
    for i, present in ipairs(redis.call('SMISMEMBER', page, unpack(CLASSES))) do
        if present == 1 then match(page, ids, CLASSES[i], found) end
    end
    if size >= FULL then descend(search, page, digit, ids, found) end
end

local answers = {}
for i, bucket in ipairs(KEYS) do
    local found = {}
    search(bucket, 1, numbers(ARGV[i]), found)
    answers[i] = table.concat(found, ' ')
end
return answers
"""
)
"""Takes a list of ids. Answers with the markers found, separated by spaces."""

WRITE_MARKERS = Script(
    "#!lua"
    + _PAGES
    + """
-- Moves `count` markers from the list into the page, and returns how much the page grew.
local function add(page, markers, count)
    local members, has_class = {}, {}
    for i = 1, count do
        members[i] = table.remove(markers)
        has_class[string.sub(members[i], -1)] = true
    end
    for class in pairs(has_class) do members[#members + 1] = class end
    return redis.call('SADD', page, unpack(members))
end

local function store(page, digit, markers, keep_until)
    local size = redis.call('SCARD', page)
    local extension = size == 0 and 'NX' or 'GT'
    -- Markers that were there already take no room, and only a full page may have pages below it.
    while size < FULL and #markers > 0 do
        size = size + add(page, markers, math.min(FULL - size, #markers))
    end
    redis.call('EXPIREAT', page, keep_until, extension)
    descend(store, page, digit, markers, keep_until)
end

local answers = {}
for i, bucket in ipairs(KEYS) do
    local keep_until, markers = string.match(ARGV[i], '(%d+)(.*)')
    store(bucket, 2, numbers(markers), keep_until)  -- An id ends before the class's digit.
    answers[i] = ''
end
return answers
"""
)
"""Takes the Unix time to keep the bucket until, and then a list of markers."""

RESERVE = Script(
    """#!lua
local time = redis.call('TIME')
local now = tonumber(time[1]) + tonumber(time[2]) / 1e6

local function is_live(entry)
    return struct.unpack('>I4', entry) > now
end

-- With five looked at for each one added, about a fifth of a busy shard has expired.
local function delete_some_expired(shard)
    local sample = redis.call('HRANDFIELD', shard, 5, 'WITHVALUES')
    for i = 1, #sample, 2 do
        if not is_live(sample[i + 1]) then redis.call('HDEL', shard, sample[i]) end
    end
end

local function reserve(shard, lifetime, field, value)
    local entry = redis.call('HGET', shard, field)
    if entry and is_live(entry) then return string.sub(entry, 5) end
    local keep_until = math.ceil(now) + lifetime
    redis.call('HSET', shard, field, struct.pack('>I4', keep_until) .. value)
    if redis.call('EXPIREAT', shard, keep_until, 'NX') == 0 then
        redis.call('EXPIREAT', shard, keep_until, 'GT')
        delete_some_expired(shard)
    end
    return value
end

local answers = {}
for i, shard in ipairs(KEYS) do
    local lifetime, field, rest = struct.unpack('>I4c14', ARGV[i])
    answers[i] = reserve(shard, lifetime, field, string.sub(ARGV[i], rest))
end
return answers
"""
)
"""Takes a lifetime in seconds (4 bytes), a field (14) and a value. Answers with the value held."""

IS_RESERVED = Script(
    """#!lua flags=allow-oom
local entry = redis.call('HGET', KEYS[1], ARGV[1])
local is_live = entry and struct.unpack('>I4', entry) > tonumber(redis.call('TIME')[1])
return {is_live and '1' or ''}
"""
)
"""Takes a field, for one key. Answers with an empty string unless it holds a value."""

TAKE = Script(
    """#!lua flags=allow-oom
local rate, others_rate, burst, reserve, ramp_floor, ramp_slope, ramp_seconds, realtime, others =
    unpack(cjson.decode(ARGV[1]))
local time = redis.call('TIME')
local now = tonumber(time[1]) + tonumber(time[2]) / 1e6
local stored = redis.call('GET', KEYS[1])
local common, slower, at, ramped = burst, burst, now, 0
if stored then common, slower, at = struct.unpack('>ddd', stored) end
-- 0.1.1 stores only the first three numbers, and ignores a fourth.
if stored and #stored > 24 then ramped = struct.unpack('>d', stored, 25) end

local elapsed = math.max(now - at, 0)
ramped = math.min(math.max(ramped - elapsed * ramp_slope, ramp_floor), others_rate)
common = math.min(common + elapsed * rate, burst)
slower = math.min(slower + elapsed * ramped, burst)
realtime = math.min(realtime, math.floor(common))
common = common - realtime
others = math.max(math.min(others, math.floor(common - reserve), math.floor(slower)), 0)
ramped = math.min(math.sqrt(ramped ^ 2 + 4 * ramp_slope * others), others_rate)

local state = struct.pack('>dddd', common - others, slower - others, now, ramped)
redis.call('SET', KEYS[1], state, 'EX', math.ceil(burst / ramp_floor + ramp_seconds))
return {string.format('%d %d', realtime, others)}
"""
)
"""Does what `TokenBuckets.take` does, on Redis's clock, for one key. A repeat wastes tokens."""

BOOK = Script(
    """#!lua flags=allow-oom
local cost, credit = unpack(cjson.decode(ARGV[1]))
local time = redis.call('TIME')
local now = tonumber(time[1]) + tonumber(time[2]) / 1e6
local stored = redis.call('GET', KEYS[1])
local debt = 0
if stored then
    local owed, at = struct.unpack('>dd', stored)
    debt = math.max(owed - math.max(now - at, 0), 0)
end
local answer = string.format('%.17g', debt)  -- Exact, since the caller compares it too.
if debt > credit then return {answer} end

redis.call('SET', KEYS[1], struct.pack('>dd', debt + cost, now), 'EX', math.ceil(debt + cost) + 1)
return {answer}
"""
)
"""Does what `RateAccounts.book` does, on Redis's clock, for one key. A repeat charges twice."""
