-- Calls a view's `summarize` once, and sends what it returns as JSON.

local budget = require("budget")
local columns = require("columns")
local json = require("json")
local parameters = require("parameters")
local wire = require("wire")

local function receive_errors()
  local message, listed = wire.receive(), {}
  for stage in message do
    listed[#listed + 1] = { stage = stage, key = message(), message = message() }
  end
  return listed
end

local function row_iterators(names)
  local read, started = columns.batch_reader(names), 0
  return function(...)
    if select("#", ...) > 1 then
      error("call input.rows, as in: for row in input.rows() do", 0)
    end
    started = started + 1
    local number, count, row_at, i, has_ended = started, 0, nil, 0, false

    local function fetch()
      count, row_at = read(wire.ask("next", number))
      i, has_ended = 0, count == 0
    end

    return function()
      if number ~= started then
        error("input.rows() was called again, which ended this loop. Do not nest them", 0)
      end
      if i == count and not has_ended then
        budget.free(fetch)
      end
      if not has_ended then
        i = i + 1
        return row_at(i)
      end
    end
  end
end

return function(script, globals)
  local call = budget.caller(script, globals, wire.receive())
  local input = { counts = parameters.receive() }
  input.seconds = parameters.receive()
  input.errors = receive_errors()
  input.rows = row_iterators(wire.receive_list())
  local succeeded, result = call(input)
  if not succeeded then
    error(result, 0)
  end
  wire.send({ "end", json(result) })
end
