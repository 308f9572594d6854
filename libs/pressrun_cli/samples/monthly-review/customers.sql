select customer, region, count(distinct invoice_id) as invoices,
       sum(revenue) as revenue, sum(profit) as profit
from sales
where is_current
group by customer, region
order by revenue desc, customer
