-- A task's calls of `map` or `reduce`. `calls.py` is the other end.
--
-- What a call emits counts only if the call succeeds. One that emits more than a batch sends it
-- ahead, after "begin", and takes it back with "discard" if it fails.

local budget = require("budget")
local json = require("json")
local wire = require("wire")

local time = os.time

local BATCH_ITEMS, BATCH_BYTES = 5000, 4 << 20
local BUDGETS_PER_TURN = 10

local calls = {}

local function shown(key)
  if type(key) == "string" then
    return key
  end
  local is_plain, text = pcall(json, key)
  return is_plain and (string.match(text, '^"(.*)"$') or text) or "?"
end

-- The task has `add(...)`, which emits to `output`; `call(input, key)`, which tells whether there
-- is time for another; and `finish()`.
function calls.open(script, globals, output)
  local terms = wire.receive()
  local attempt = budget.caller(script, globals, terms)
  local allowance, deadline = BUDGETS_PER_TURN * tonumber(terms()), tonumber(terms())
  local put, count, kept, size, is_ahead = output.add, 0, 0, 0, false
  local made, reported = 0, time()

  local function send(first, last)
    if first <= last then
      output.send(first, last)
    end
  end

  local function send_ahead()
    send(1, kept)
    if not is_ahead then
      wire.send({ "begin" })
    end
    send(kept + 1, count)
    count, kept, size, is_ahead = 0, 0, 0, true
  end

  local function flush()
    send(1, count)
    count, kept, size = 0, 0, 0
  end

  local task = {}

  function task.add(first, second)
    size = size + put(count + 1, first, second)
    count = count + 1
    if count > 2 * BATCH_ITEMS or size > 2 * BATCH_BYTES then
      budget.free(send_ahead)
    end
  end

  function task.finish()
    flush()
    wire.send({ "end", made })
  end

  function task.call(input, key)
    local succeeded, problem = attempt(input)
    made = made + 1
    if succeeded and type(problem) == "table" and count == kept and not is_ahead then
      -- A transform's habit, which would otherwise give an empty result without a word.
      succeeded, problem = false, "it returns a table and emits nothing. Pass the table to emit"
    end
    if is_ahead and not succeeded then
      wire.send({ "discard" })
    end
    is_ahead = false
    if not succeeded then
      count = kept
      wire.send({ "failed", made, shown(key), problem })
    end
    kept = count
    if count >= BATCH_ITEMS or size > BATCH_BYTES then
      flush()
    end
    local now = time()
    if now ~= reported then
      -- The limit on time is for each call.
      reported = now
      wire.send({ "alive" })
    end
    return now < deadline and budget.spent < allowance
  end

  return task
end

return calls
