-- Calls a view's `reduce` for each key, until the keys or the task's turn end.

local budget = require("budget")
local calls = require("calls")
local columns = require("columns")
local literals = require("literals")
local outputs = require("outputs")
local wire = require("wire")

-- A key with more values than this has them read as the script comes to them.
local LISTED_VALUES = 1000

-- The values that were last fetched, and how many of the partition's come before them.
local window, window_start = {}, 0

local function fetch(position)
  window = nil
  local reply = wire.ask("values", position - 1)
  window_start = tonumber(reply())
  window = literals.read(reply())
end

local function value_at(position)
  if window[position - window_start] == nil then
    budget.free(fetch, position)
  end
  return window[position - window_start]
end

local function lazy_values(before, count)
  return setmetatable({}, {
    __metatable = "values",
    __index = function(_, i)
      if math.type(i) and i >= 1 and i <= count and i % 1 == 0 then
        return value_at(before + math.tointeger(i))
      end
    end,
    __len = function()
      return count
    end,
    __pairs = ipairs,
    __newindex = function()
      local fact = "input.values cannot be changed or sorted when it has more than %d values"
      error(string.format(fact .. ". Order the view's query, or copy them", LISTED_VALUES), 0)
    end,
  })
end

-- Lua's own would find a long list of values empty.
local function next_of(list, key)
  if getmetatable(list) ~= "values" then
    return next(list, key)
  end
  local i = (key or 0) + 1
  if i > #list then
    return nil
  end
  return i, list[i]
end

local function values_of(before, count)
  if count > LISTED_VALUES then
    return lazy_values(before, count)
  end
  local values = {}
  for i = 1, count do
    values[i] = value_at(before + i)
  end
  return values
end

return function(script, globals)
  local task = calls.open(script, globals, outputs.rows())
  globals.next = next_of

  function globals.emit(...)
    if select("#", ...) ~= 1 then
      error("in reduce, emit takes one row, as in emit({item = input.key})", 0)
    end
    task.add(...)
  end

  while true do
    local reply = wire.ask("next")
    local count = tonumber(reply())
    if count == 0 then
      return task.finish()
    end
    local before, keys = tonumber(reply()), literals.read(reply())
    local sizes = columns.read(reply, count)
    for i = 1, count do
      if not task.call({ key = keys[i], values = values_of(before, sizes[i]) }, keys[i]) then
        return task.finish()
      end
      before = before + sizes[i]
    end
  end
end
