select count(distinct customer) filter (is_current) as customers,
       count(distinct invoice_id) filter (is_current) as invoices,
       coalesce(sum(revenue) filter (is_current), 0) as revenue,
       coalesce(sum(profit) filter (is_current), 0) as profit,
       count(distinct invoice_id) filter (is_prior) as prior_invoices,
       coalesce(sum(revenue) filter (is_prior), 0) as prior_revenue,
       coalesce(sum(profit) filter (is_prior), 0) as prior_profit,
       coalesce(sum(revenue) filter (is_year_before), 0) as year_before
from sales
