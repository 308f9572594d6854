-- With no sales there is no ratio, and nil is shown as a dash. Formats do the visible rounding:
-- 27.348% rounded to four places here would be shown as 27.4%.
local function ratio(amount, base)
  if base ~= 0 then
    return (amount / base):round(8)
  end
end

input.margin = ratio(input.profit, input.revenue)
input.prior_margin = ratio(input.prior_profit, input.prior_revenue)
input.average = ratio(input.revenue, input.invoices)
input.prior_average = ratio(input.prior_revenue, input.prior_invoices)
return input
