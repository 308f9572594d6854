-- A calendar month is compared with the month before, and any other span with as many days before.
with given as (
    select cast(:from as date) as first_day, cast(:until as date) as end_day
),
shaped as (
    select *, day(first_day) = 1 and end_day = first_day + interval 1 month as is_month from given
)
select first_day,
       end_day - 1 as last_day,
       case when is_month then cast(first_day - interval 1 month as date)
            else first_day - cast(end_day - first_day as integer) end as prior_first_day,
       case when is_month then monthname(first_day - 1) else 'prior period' end as prior_name
from shaped
