-- A table with the fields that it inherits through `__index`, which `next` does not see.

local metatable_of, next, rawget, type = debug.getmetatable, next, rawget, type

local MAX_ANCESTORS = 32

local function parent_of(child)
  local metatable = metatable_of(child)
  local parent = metatable and rawget(metatable, "__index")
  return type(parent) == "table" and parent or nil
end

-- Methods are no fields, and what an `__index` function would give cannot be listed.
return function(child)
  local whole, ancestor = {}, child
  for _ = 0, MAX_ANCESTORS do
    for name, value in next, ancestor do
      local is_method = ancestor ~= child and (type(value) == "function" or name == "__index")
      if whole[name] == nil and not is_method then
        whole[name] = value
      end
    end
    ancestor = parent_of(ancestor)
    if not ancestor then
      return whole
    end
  end
  error("a table inherits from itself, or from more than " .. MAX_ANCESTORS .. " others", 0)
end
