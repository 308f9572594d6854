-- DuckDB divides in floating point. Here the division is in exact decimals.
if input.revenue ~= nil and input.revenue ~= 0 then
  input.margin = (input.profit / input.revenue):round(8)
end
return input
