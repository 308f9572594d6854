-- Multiplying a DECIMAL by 0.01 is exact, where dividing by 100 would give a DOUBLE.
with dated as (
    select * replace (cast(issued as date) as issued) from lines
)
select l.invoice_id, l.issued, c.name as customer, c.region,
       p.category, p.sku, p.name as product, l.quantity,
       cast(l.net_cents as decimal(14, 0)) * 0.01 as revenue,
       cast(l.net_cents - l.cost_cents as decimal(14, 0)) * 0.01 as profit,
       l.issued >= first_day as is_current,
       l.issued >= prior_first_day and l.issued < first_day as is_prior,
       l.issued >= first_day - interval 1 year
           and l.issued < (last_day + 1) - interval 1 year as is_year_before
from dated l
join customers c on c.id = l.customer_id
join products p on p.id = l.product_id
cross join period
