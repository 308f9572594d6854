<!-- Try a change without publishing it: pressrun run ./sales -->
<report name="sales" title="Sales by region">
  <parameter name="from" type="DATE" required="false" label="First day"/>
  <parameter name="until" type="DATE" required="false" label="Day after the last"/>

  <!-- Sources run in the database, or read a view. -->
  <source name="invoices" connection="sample">
    select customer_id, net_cents
    from invoices
    where (:from is null or issued >= :from) and (:until is null or :until > issued)
  </source>
  <source name="customers" view="customers"/>

  <!-- Queries combine them, in DuckDB's SQL. -->
  <query name="by_region">
    select c.region, count(*) as invoices, cast(sum(i.net_cents) as decimal(16, 0)) * 0.01 as revenue
    from invoices i join customers c on c.id = i.customer_id
    group by c.region
    order by revenue desc, c.region
  </query>

  <csv name="sales" dataset="by_region"/>
  <xlsx name="sales"><sheet name="Regions" dataset="by_region"/></xlsx>
  <pdf name="sales">
    <heading>{title}</heading>
    <chart kind="bar" dataset="by_region" x="region" y="revenue" format="#,##0"/>
    <table dataset="by_region">
      <column field="region" label="Region"/>
      <column field="invoices" label="Invoices" format="#,##0" total="sum"/>
      <column field="revenue" label="Revenue" format="#,##0.00" total="sum"/>
    </table>
  </pdf>
</report>
