-- One statement, so that the lines and the totals are of the same moment.
select i.number, i.issued, i.due, c.name as customer, c.street, c.town,
       i.net_cents, i.tax_cents, i.total_cents,
       (select coalesce(sum(amount_cents), 0) from payments where invoice_id = i.id) as paid_cents,
       l.id as line_id, p.sku, p.name as product, l.quantity, l.price_cents, l.discount_percent,
       l.net_cents as line_cents
from invoices i
join customers c on c.id = i.customer_id
join invoice_lines l on l.invoice_id = i.id
join products p on p.id = l.product_id
where i.number = coalesce(:number, (select number from invoices order by id desc limit 1))
