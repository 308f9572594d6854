if input.revenue ~= decimal(0) then
  input.margin = (input.profit / input.revenue):round(4)
end
return input
