-- The left operand of a script's `==` or `~=`, which `equality.py` has turned into `<=` or `<`.

local decimal = require("decimal")

local metatable_of, setmetatable = debug.getmetatable, setmetatable
local Decimal, equals = decimal.metatable, decimal.equals

local function are_equal(operand, right)
  local left = operand[1]
  if metatable_of(left) == Decimal then
    return equals(left, right)
  elseif metatable_of(right) == Decimal then
    return equals(right, left)
  end
  return left == right
end

local Operand = {
  __metatable = "operand",
  __le = are_equal,
  __lt = function(operand, right)
    return not are_equal(operand, right)
  end,
}

return function(value)
  return setmetatable({ value }, Operand)
end
