-- Later invoices and payments are left out, so that a past day gives the balance as it was then.
with chosen as (
    select coalesce(:on, max(issued)) as balance_day from invoices
),
balances as (
    select balance_day, i.customer_id, i.number, i.issued, i.due,
           i.total_cents - (select coalesce(sum(p.amount_cents), 0)
                            from payments p
                            where p.invoice_id = i.id and p.paid <= balance_day) as open_cents
    from chosen
    join invoices i on i.issued <= balance_day
)
select b.balance_day, c.name as customer, b.number, b.issued, b.due, b.open_cents
from balances b
join customers c on c.id = b.customer_id
where b.open_cents <> 0
