-- Runs the one script that the parent sends, in the stage that it names, and reports a failure.
--
-- A script decides what methods strings have, so these modules call `string`'s functions directly.

local environment = require("environment")
local parameters = require("parameters")
local place = require("place")
local wire = require("wire")

local function script_line()
  -- Deep enough to get out of the libraries, without walking a stack that has overflowed.
  for level = 2, 100 do
    local frame = debug.getinfo(level, "Sl")
    if frame and frame.source == "=script" then
      return frame.currentline
    end
  end
end

-- Puts the script's line on an error that lacks one, such as `error({})` or a decimal's.
local function with_line(problem)
  if type(problem) == "table" and not debug.getmetatable(problem) then
    problem = problem.message or "the script raised a table as its error"
  end
  local message = string.gsub(tostring(problem), "^pressrun:%d+: ", "")
  local line = not string.find(message, "^script:%d+: ") and script_line()
  return line and string.format("script:%d: %s", line, message) or message
end

local function run()
  local request, globals = wire.receive(), environment()
  local stage = require(request())
  local script = assert(load(request(), "=script", "t", globals))
  globals.parameters = parameters.receive()
  globals.context = parameters.receive()
  stage(script, globals)
end

-- Kept aside so that there is memory to say that there is none left.
local reserve = { string.rep(" ", 16384) }
local succeeded, problem = xpcall(run, with_line)
if not succeeded then
  reserve[1] = nil
  wire.send({ "error", problem, place.row or "", place.dataset or "" })
end
