<report name="aged-balance" title="Aged balance"
        description="What each customer owes on a day, by how long it is overdue.">
  <parameter name="on" type="DATE" required="false" label="Balance at the end of"/>

  <source name="unpaid" connection="sample" src="unpaid.sql"/>

  <query name="invoices">
    select customer, number, cast(issued as date) as issued, cast(due as date) as due,
           greatest(cast(balance_day as date) - cast(unpaid.due as date), 0) as days_overdue,
           cast(open_cents as decimal(16, 0)) * 0.01 as balance
    from unpaid
    order by customer, due, number
  </query>
  <query name="customers">
    select customer,
           sum(balance) filter (days_overdue = 0) as not_due,
           sum(balance) filter (days_overdue between 1 and 30) as days_1_30,
           sum(balance) filter (days_overdue between 31 and 60) as days_31_60,
           sum(balance) filter (days_overdue between 61 and 90) as days_61_90,
           sum(balance) filter (days_overdue > 90) as over_90,
           sum(balance) as total
    from invoices
    group by customer
    order by sum(balance) filter (days_overdue > 0) desc nulls last, total desc, customer
  </query>
  <query name="ages">
    select age, coalesce(sum(balance), 0) as balance
    from (values ('Not yet due', 0, 0), ('1–30 days', 1, 30), ('31–60 days', 31, 60),
                 ('61–90 days', 61, 90), ('Over 90 days', 91, null)) as bands (age, low, high)
    left join invoices on days_overdue between low and coalesce(high, days_overdue)
    group by age, low
    order by low
  </query>
  <query name="totals">
    select coalesce('At the end of ' || strftime(
               (select cast(max(balance_day) as date) from unpaid), '%-d %B %Y'
           ), 'Nothing is owed') as dated,
           coalesce(sum(balance), 0) as balance,
           coalesce(sum(balance) filter (days_overdue > 0), 0) as overdue,
           coalesce(sum(balance) filter (days_overdue > 90), 0) as over_90,
           count(distinct customer) filter (days_overdue > 0) as late_customers
    from invoices
  </query>

  <xlsx name="aged-balance" dates="typed">
    <sheet name="Customers" dataset="customers">
      <column field="customer" label="Customer"/>
      <column field="not_due" label="Not yet due" format="#,##0.00"/>
      <column field="days_1_30" label="1–30 days" format="#,##0.00"/>
      <column field="days_31_60" label="31–60 days" format="#,##0.00"/>
      <column field="days_61_90" label="61–90 days" format="#,##0.00"/>
      <column field="over_90" label="Over 90 days" format="#,##0.00"/>
      <column field="total" label="Total" format="#,##0.00"/>
    </sheet>
    <sheet name="Open invoices" dataset="invoices">
      <column field="customer" label="Customer"/>
      <column field="number" label="Invoice"/>
      <column field="issued" label="Issued"/>
      <column field="due" label="Due"/>
      <column field="days_overdue" label="Days overdue"/>
      <column field="balance" label="Balance" format="#,##0.00"/>
    </sheet>
  </xlsx>

  <pdf name="aged-balance" page="A4" accent="#8A3B2E">
    <footer left="{title} · {totals.dated}" right="Page {page} of {pages}"/>
    <heading subtitle="{totals.dated}">{title}</heading>
    <tiles>
      <tile label="Owed to us" value="{totals.balance:$#,##0}"/>
      <tile label="Overdue" value="{totals.overdue:$#,##0}"/>
      <tile label="Over 90 days" value="{totals.over_90:$#,##0}"/>
      <tile label="Customers behind" value="{totals.late_customers:#,##0}"/>
    </tiles>
    <chart kind="horizontal-bar" dataset="ages" x="age" y="balance" format="$#,##0"
           title="Balance by time overdue"/>
    <table dataset="customers" title="Customers, most overdue first" empty="Every invoice is paid.">
      <column field="customer" label="Customer"/>
      <column field="not_due" label="Not yet due" format="#,##0.00" total="sum"/>
      <column field="days_1_30" label="1–30" format="#,##0.00" total="sum"/>
      <column field="days_31_60" label="31–60" format="#,##0.00" total="sum"/>
      <column field="days_61_90" label="61–90" format="#,##0.00" total="sum"/>
      <column field="over_90" label="Over 90" format="#,##0.00" total="sum"/>
      <column field="total" label="Total" format="#,##0.00" total="sum"/>
    </table>
  </pdf>
</report>
