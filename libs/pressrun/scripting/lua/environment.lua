-- All that a script can reach. Whatever is not listed here does not exist for it.

local decimal = require("decimal")
local operand = require("equality")

local format, gsub, match, rep = string.format, string.gsub, string.match, string.rep
local find, sub = string.find, string.sub
local is_decimal, methods = decimal.is_decimal, decimal.methods

local FUNCTIONS = {
  "assert", "error", "getmetatable", "ipairs", "next", "pairs", "pcall", "rawequal", "rawget",
  "rawlen", "rawset", "select", "setmetatable", "tostring", "type", "xpcall", "_VERSION",
}
local LIBRARIES = { "coroutine", "math", "string", "table", "utf8" }

-- `%f` of a decimal, without passing through a float.
local function fixed_point(value, flags, width, places)
  local text = tostring(methods.round(value, places))
  local minus, digits = match(text, "^(-?)(.*)$")
  local sign = minus ~= "" and minus or match(flags, "%+") or match(flags, " ") or ""
  local room = width - #sign - #digits
  if find(flags, "-", 1, true) then
    return sign .. digits .. rep(" ", room)
  elseif find(flags, "0", 1, true) then
    return sign .. rep("0", room) .. digits
  end
  return rep(" ", room) .. sign .. digits
end

local function format_with_decimals(pattern, ...)
  local arguments, position = table.pack(...), 0
  local rewritten = gsub(pattern, "%%([-+ #0]*)(%d*)(%.?%d*)(.)", function(flags, width, dot, kind)
    if kind == "%" then
      return nil
    end
    position = position + 1
    local value = arguments[position]
    if is_decimal(value) and kind == "f" then
      local places = dot == "" and 6 or tonumber(sub(dot, 2)) or 0
      arguments[position] = fixed_point(value, flags, tonumber(width) or 0, places)
      return "%s"
    elseif is_decimal(value) and kind == "d" then
      arguments[position] = methods.tointeger(value)
    end
  end)
  return format(rewritten, table.unpack(arguments, 1, arguments.n))
end

local function script_format(pattern, ...)
  for i = 1, select("#", ...) do
    if is_decimal((select(i, ...))) then
      return format_with_decimals(pattern, ...)
    end
  end
  return format(pattern, ...)
end

local function also_for_decimals(plain, exact)
  return function(value, ...)
    if is_decimal(value) then
      return exact(value)
    end
    return plain(value, ...)
  end
end

return function()
  local globals = {}
  for _, name in ipairs(FUNCTIONS) do
    globals[name] = _G[name]
  end
  -- Copies, so that a script can add to a library or change it and disturb only itself.
  for _, name in ipairs(LIBRARIES) do
    globals[name] = {}
    for key, member in pairs(_G[name]) do
      globals[name][key] = member
    end
  end
  globals.string.dump = nil
  -- Hidden, because a `__tostring` on it would let a script write the messages to the parent.
  local strings = getmetatable("")
  strings.__index, strings.__metatable = globals.string, "string"

  globals._G = globals
  globals.os = { clock = os.clock, date = os.date, difftime = os.difftime, time = os.time }
  globals.decimal = decimal.from
  globals.__operand = operand
  globals.string.format = script_format
  globals.tonumber = also_for_decimals(tonumber, function(value)
    return tonumber(decimal.text_of(value))
  end)
  for _, name in ipairs({ "abs", "ceil", "floor" }) do
    globals.math[name] = also_for_decimals(math[name], methods[name])
  end
  return globals
end
