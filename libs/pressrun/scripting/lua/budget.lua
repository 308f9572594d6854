-- Calls a script with a budget of instructions, and with globals that last for that call alone.

local errors = require("errors")

local getinfo, sethook, next, xpcall = debug.getinfo, debug.sethook, next, xpcall

-- Instructions are counted this many at a time.
local STEP = 200

local budget = { spent = 0 }

local limit, exhausted, used, is_free = 0, "", 0, false

local function count()
  if not is_free then
    used = used + STEP
  end
  if used > limit then
    -- From here on every instruction of the script fails, so that `pcall` cannot keep it going.
    sethook(count, "", 1)
    if getinfo(2, "S").source == "=script" then
      error(exhausted, 0)
    end
  end
end

-- A hook belongs to one coroutine, so each of the script's sets its own.
local function counted(start)
  return function(body)
    used = used + STEP
    return start(function(...)
      sethook(count, "", STEP)
      return body(...)
    end)
  end
end

-- Runs our own work in the middle of a call, at no cost to the script.
function budget.free(work, ...)
  is_free = true
  local result = work(...)
  is_free = false
  return result
end

-- Takes the limit from a message. Returns a function that is to `script` what `pcall` would be.
function budget.caller(script, globals, message)
  limit, exhausted = tonumber(message()), message()
  globals.coroutine.create = counted(coroutine.create)
  globals.coroutine.wrap = counted(coroutine.wrap)
  local own = setmetatable({}, { __index = globals, __metatable = "globals" })
  globals._G = own
  debug.setupvalue(script, 1, own)

  return function(input)
    used = 0
    sethook(count, "", STEP)
    local succeeded, result = xpcall(script, errors.with_line, input)
    sethook()
    budget.spent = budget.spent + used + STEP
    if next(own) ~= nil then
      for name in next, own do
        own[name] = nil
      end
    end
    if is_free or not succeeded and result == "not enough memory" then
      -- No fault of this key's, and a message may be half sent.
      error(succeeded and "not enough memory" or result, 0)
    elseif used > limit and succeeded then
      return false, exhausted
    end
    return succeeded, result
  end
end

return budget
