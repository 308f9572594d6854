-- With no sales there is no ratio, and nil is shown as a dash.
local function ratio(amount, base, places)
  if base ~= 0 then
    return (amount / base):round(places)
  end
end

input.margin = ratio(input.profit, input.revenue, 4)
input.prior_margin = ratio(input.prior_profit, input.prior_revenue, 4)
input.average = ratio(input.revenue, input.invoices, 2)
input.prior_average = ratio(input.prior_revenue, input.prior_invoices, 2)
return input
