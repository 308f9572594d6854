<report name="sales-summary" title="Sales summary"
        description="Revenue by month, region and category over a period.">
  <parameter name="from" type="DATE" required="false" label="First day"/>
  <parameter name="until" type="DATE" required="false" label="Day after the last"/>
  <parameter name="regions" type="STRING" list="true" required="false" label="Regions"/>

  <source name="daily" connection="sample" src="daily.sql"/>

  <query name="sales">
    select cast(issued as date) as day, cast(date_trunc('month', day) as date) as month,
           region, category, units,
           cast(net_cents as decimal(16, 0)) * 0.01 as revenue,
           cast(net_cents - cost_cents as decimal(16, 0)) * 0.01 as profit
    from daily
  </query>
  <query name="totals">
    select coalesce(strftime(min(day), '%-d %B %Y') || ' to ' || strftime(max(day), '%-d %B %Y'),
                    'No sales in this period') as span,
           string_agg(distinct region, ', ' order by region) as regions,
           sum(units) as units, sum(revenue) as revenue, sum(profit) as profit
    from sales
  </query>
  <query name="by_month">
    select month, sum(units) as units, sum(revenue) as revenue, sum(profit) as profit
    from sales group by month order by month
  </query>
  <query name="by_region">
    select region, sum(units) as units, sum(revenue) as revenue, sum(profit) as profit
    from sales group by region order by revenue desc, region
  </query>
  <query name="by_category">
    select category, sum(units) as units, sum(revenue) as revenue, sum(profit) as profit
    from sales group by category order by revenue desc, category
  </query>

  <transform dataset="totals" src="margin.lua" add="margin:DECIMAL(18,8)"/>
  <transform dataset="by_month" src="margin.lua" add="margin:DECIMAL(18,8)"/>
  <transform dataset="by_region" src="margin.lua" add="margin:DECIMAL(18,8)"/>
  <transform dataset="by_category" src="margin.lua" add="margin:DECIMAL(18,8)"/>

  <xlsx name="sales-summary" dates="typed">
    <sheet name="Months" dataset="by_month">
      <column field="month" label="Month" format="MMM yyyy"/>
      <column field="units" label="Units" format="#,##0"/>
      <column field="revenue" label="Revenue" format="#,##0.00"/>
      <column field="profit" label="Gross profit" format="#,##0.00"/>
      <column field="margin" label="Margin" format="0.0%"/>
    </sheet>
    <sheet name="Regions" dataset="by_region">
      <column field="region" label="Region"/>
      <column field="units" label="Units" format="#,##0"/>
      <column field="revenue" label="Revenue" format="#,##0.00"/>
      <column field="profit" label="Gross profit" format="#,##0.00"/>
      <column field="margin" label="Margin" format="0.0%"/>
    </sheet>
    <sheet name="Categories" dataset="by_category">
      <column field="category" label="Category"/>
      <column field="units" label="Units" format="#,##0"/>
      <column field="revenue" label="Revenue" format="#,##0.00"/>
      <column field="profit" label="Gross profit" format="#,##0.00"/>
      <column field="margin" label="Margin" format="0.0%"/>
    </sheet>
  </xlsx>

  <pdf name="sales-summary" page="A4" accent="#1E6F5C">
    <footer left="{totals.regions}" right="Page {page} of {pages}"/>
    <heading subtitle="{totals.span}">{title}</heading>
    <tiles>
      <tile label="Revenue" value="{totals.revenue:$#,##0}"/>
      <tile label="Gross profit" value="{totals.profit:$#,##0}"/>
      <tile label="Gross margin" value="{totals.margin:0.0%}"/>
      <tile label="Units sold" value="{totals.units:#,##0}"/>
    </tiles>
    <chart kind="bar" dataset="by_month" x="month" y="revenue" xFormat="MMM yyyy" format="$#,##0"
           values="false" height="68" title="Revenue by month"/>
    <table dataset="by_region" title="By region">
      <column field="region" label="Region"/>
      <column field="units" label="Units" format="#,##0" width="26" total="sum"/>
      <column field="revenue" label="Revenue" format="#,##0.00" width="34" total="sum"/>
      <column field="profit" label="Gross profit" format="#,##0.00" width="34" total="sum"/>
      <column field="margin" label="Margin" format="0.0%" width="24" totalText="{totals.margin:0.0%}"/>
    </table>
    <table dataset="by_category" title="By category">
      <column field="category" label="Category"/>
      <column field="units" label="Units" format="#,##0" width="26" total="sum"/>
      <column field="revenue" label="Revenue" format="#,##0.00" width="34" total="sum"/>
      <column field="profit" label="Gross profit" format="#,##0.00" width="34" total="sum"/>
      <column field="margin" label="Margin" format="0.0%" width="24" totalText="{totals.margin:0.0%}"/>
    </table>
  </pdf>
</report>
