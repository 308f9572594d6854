-- The twelve months up to the period's last, with a row even for a month that had no sales.
with months as (
    select cast(date_trunc('month', last_day) - to_months(cast(ago as integer)) as date) as month
    from period, range(12) as counter (ago)
),
monthly as (
    select cast(date_trunc('month', issued) as date) as month, sum(revenue) as revenue
    from sales
    group by all
)
select m.month, this.revenue, earlier.revenue as year_before
from months m
left join monthly this on this.month = m.month
left join monthly earlier on earlier.month = m.month - interval 1 year
order by m.month
