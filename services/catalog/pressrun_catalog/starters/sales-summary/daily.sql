-- The database adds up each day, so few rows travel however many lines there are.
with period as (
    select coalesce(:until, date(max(issued), 'start of month')) as end_day from invoices
)
select i.issued, r.name as region, g.name as category,
       sum(l.quantity) as units, sum(l.net_cents) as net_cents, sum(l.cost_cents) as cost_cents
from period
join invoices i on i.issued >= coalesce(:from, date(end_day, '-12 months')) and i.issued < end_day
join customers c on c.id = i.customer_id
join regions r on r.id = c.region_id
join invoice_lines l on l.invoice_id = i.id
join products p on p.id = l.product_id
join categories g on g.id = p.category_id
where :regions is null or r.name in :regions
group by i.issued, r.name, g.name
