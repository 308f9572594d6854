-- Whole numbers of any size: the digits behind a decimal.
--
-- A number below 10^18 in size is a Lua integer, so that the sum of two cannot overflow. Any other
-- is a list of limbs in base 10^9, lowest first, with a `negative` flag. Neither is ever changed.

local format, rep, sub = string.format, string.rep, string.sub
local concat, insert, move = table.concat, table.insert, table.move
local floor, max, type = math.floor, math.max, type

local BASE = 1000000000
local SMALL = BASE * BASE

local integers = {}

local function is_small(n)
  return type(n) == "number"
end

local function trim(limbs)
  while limbs[#limbs] == 0 do
    limbs[#limbs] = nil
  end
  return limbs
end

local function limbs_of(n)
  if not is_small(n) then
    return n
  end
  local size = n < 0 and -n or n
  return trim({ size % BASE, size // BASE, negative = n < 0 })
end

local function signed(limbs, negative)
  if #limbs > 2 then
    limbs.negative = negative
    return limbs
  end
  local size = (limbs[1] or 0) + (limbs[2] or 0) * BASE
  return negative and -size or size
end

local function is_shorter(a, b)
  if #a ~= #b then
    return #a < #b
  end
  for i = #a, 1, -1 do
    if a[i] ~= b[i] then
      return a[i] < b[i]
    end
  end
  return false
end

-- a + b, or with a direction of -1, a - b where b is not the larger.
local function combine(a, b, direction)
  local result, carry = {}, 0
  for i = 1, max(#a, #b) + 1 do
    local limb = (a[i] or 0) + direction * (b[i] or 0) + carry
    result[i], carry = limb % BASE, limb // BASE
  end
  return trim(result)
end

local function product(a, b)
  local result = {}
  for i = 1, #a do
    local carry = 0
    for j = 1, #b do
      local limb = (result[i + j - 1] or 0) + a[i] * b[j] + carry
      result[i + j - 1], carry = limb % BASE, limb // BASE
    end
    result[i + #b] = carry
  end
  return trim(result)
end

local function leading(limbs, top)
  return ((limbs[top + 1] or 0) * 1.0 * BASE + (limbs[top] or 0)) * BASE + (limbs[top - 1] or 0)
end

local function long_division(a, b)
  local quotient, rest = {}, {}
  for i = #a, 1, -1 do
    insert(rest, 1, a[i])
    trim(rest)
    -- The leading limbs give a guess that is off by one at most, so start below it and count up.
    local limb = max(floor(leading(rest, #b) / leading(b, #b)) - 1, 0)
    rest = combine(rest, product({ limb }, b), -1)
    while not is_shorter(rest, b) do
      limb, rest = limb + 1, combine(rest, b, -1)
    end
    quotient[i] = limb
  end
  return trim(quotient), rest
end

-- `digits` holds nothing but 0 to 9.
function integers.parse(digits, negative)
  if #digits <= 18 then
    return negative and -tonumber(digits) or tonumber(digits)
  end
  local limbs = {}
  for last = #digits, 1, -9 do
    limbs[#limbs + 1] = tonumber(sub(digits, max(last - 8, 1), last))
  end
  return signed(trim(limbs), negative)
end

function integers.from_lua(n)
  if -SMALL < n and n < SMALL then
    return n
  end
  return integers.parse(sub(format("%d", n), n < 0 and 2 or 1), n < 0)
end

-- The digits, without a sign.
function integers.digits(n)
  if is_small(n) then
    return format("%d", n < 0 and -n or n)
  end
  local parts = { format("%d", n[#n]) }
  for i = #n - 1, 1, -1 do
    parts[#parts + 1] = format("%09d", n[i])
  end
  return concat(parts)
end

function integers.sign(n)
  if is_small(n) then
    return n < 0 and -1 or n > 0 and 1 or 0
  end
  return n.negative and -1 or 1
end

function integers.negate(n)
  if is_small(n) then
    return -n
  end
  return signed(move(n, 1, #n, 1, {}), not n.negative)
end

function integers.add(a, b)
  if type(a) == "number" and type(b) == "number" then
    local sum = a + b
    if -SMALL < sum and sum < SMALL then
      return sum
    end
  end
  a, b = limbs_of(a), limbs_of(b)
  if is_shorter(a, b) then
    a, b = b, a
  end
  return signed(combine(a, b, a.negative == b.negative and 1 or -1), a.negative)
end

function integers.multiply(a, b)
  if type(a) == "number" and type(b) == "number" then
    local estimate = a * 1.0 * b
    if -9e17 < estimate and estimate < 9e17 then
      return a * b
    end
  end
  a, b = limbs_of(a), limbs_of(b)
  return signed(product(a, b), a.negative ~= b.negative)
end

-- The quotient rounded down, and the remainder, as Lua's `//` and `%` give them.
function integers.divide(a, b)
  if is_small(a) and is_small(b) then
    return a // b, a % b
  end
  local top, bottom = limbs_of(a), limbs_of(b)
  local opposite = top.negative ~= bottom.negative
  local quotient, rest = long_division(top, bottom)
  quotient, rest = signed(quotient, opposite), signed(rest, top.negative)
  if opposite and rest ~= 0 then
    return integers.add(quotient, -1), integers.add(rest, b)
  end
  return quotient, rest
end

-- The nearest quotient. A half goes away from zero.
function integers.divide_half_up(a, b)
  if type(a) == "number" and type(b) == "number" and b > 0 then
    return a < 0 and -((b - 2 * a) // (2 * b)) or (b + 2 * a) // (2 * b)
  end
  local negative = integers.sign(a) * integers.sign(b) < 0
  a, b = integers.multiply(a, 2 * integers.sign(a)), integers.multiply(b, integers.sign(b))
  local size = integers.divide(integers.add(a, b), integers.add(b, b))
  return negative and integers.negate(size) or size
end

-- `powers_of_ten[n]` is 10^n.
integers.powers_of_ten = setmetatable({}, {
  __index = function(known, n)
    known[n] = integers.parse("1" .. rep("0", n), false)
    return known[n]
  end,
})

return integers
