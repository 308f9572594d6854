select l.id as line_id, i.number as invoice, i.issued, c.name as customer,
       p.sku, p.name as product, l.quantity, l.price_cents, l.discount_percent, l.net_cents
from invoice_lines l
join invoices i on i.id = l.invoice_id
join customers c on c.id = i.customer_id
join products p on p.id = l.product_id
where i.issued >= :from and i.issued < :until
