<report name="monthly-review" title="Monthly review"
        description="A month's sales, margin and largest customers, for the board.">
  <parameter name="from" type="DATE" label="First day"/>
  <parameter name="until" type="DATE" label="Day after the last"/>

  <!-- Two years of invoice lines. Where a database can share one snapshot between workers, as
       PostgreSQL can, they read the lines in ranges of the key. -->
  <source name="lines" connection="sample" key="id">
    <![CDATA[
    select l.id, l.invoice_id, i.issued, i.customer_id, l.product_id,
           l.quantity, l.net_cents, l.cost_cents
    from invoice_lines l join invoices i on i.id = l.invoice_id
    where i.issued >= date(:from, '-23 months') and i.issued < :until
    ]]>
  </source>
  <source name="customers" connection="sample">
    select c.id, c.name, r.name as region from customers c join regions r on r.id = c.region_id
  </source>
  <source name="products" connection="sample">
    select p.id, p.sku, p.name, c.name as category
    from products p join categories c on c.id = p.category_id
  </source>

  <query name="period" src="period.sql"/>
  <query name="sales" src="sales.sql"/>
  <query name="totals" src="totals.sql"/>
  <query name="trend" src="trend.sql"/>
  <query name="by_region">
    select region, count(distinct invoice_id) as invoices, sum(revenue) as revenue
    from sales where is_current
    group by region order by revenue desc, region
  </query>
  <query name="by_category">
    select category, sum(revenue) as revenue
    from sales where is_current
    group by category order by revenue desc, category
  </query>
  <query name="by_customer" src="customers.sql"/>

  <!-- Declarative queries know their measures, so a table can total a margin correctly. -->
  <query name="top_customers" limit="8">
    <from dataset="sales"/>
    <filter field="is_current" op="eq" value="true"/>
    <group field="customer"/>
    <group field="region"/>
    <measure name="invoices">COUNT(DISTINCT invoice_id)</measure>
    <measure name="revenue">SUM(sales.revenue)</measure>
    <measure name="profit">SUM(sales.profit)</measure>
    <measure name="margin">profit / revenue</measure>
    <sort field="revenue" direction="desc"/>
  </query>
  <query name="by_product">
    <from dataset="sales"/>
    <join dataset="by_category" on="sales.category = by_category.category"/>
    <filter field="is_current" op="eq" value="true"/>
    <group field="sales.category"/>
    <group field="sku"/>
    <group field="product"/>
    <measure name="units">SUM(quantity)</measure>
    <measure name="revenue">SUM(sales.revenue)</measure>
    <measure name="profit">SUM(sales.profit)</measure>
    <measure name="margin">profit / revenue</measure>
    <measure name="category_revenue">MAX(by_category.revenue)</measure>
    <sort field="category_revenue" direction="desc"/>
    <sort field="revenue" direction="desc"/>
  </query>

  <!-- DuckDB's SQL divides in floating point, so these ratios are worked out in exact decimals. -->
  <transform dataset="totals" src="ratios.lua"
             add="margin:DECIMAL(18,8), prior_margin:DECIMAL(18,8), average:DECIMAL(18,8),
                  prior_average:DECIMAL(18,8)"/>

  <csv name="monthly-review" dataset="by_customer" filename="customers-{from:yyyy-MM}"/>

  <xlsx name="monthly-review" dates="typed" filename="review-{from:yyyy-MM}">
    <sheet name="Customers" dataset="by_customer">
      <column field="customer" label="Customer"/>
      <column field="region" label="Region"/>
      <column field="invoices" label="Invoices"/>
      <column field="revenue" label="Revenue" format="#,##0.00"/>
      <column field="profit" label="Gross profit" format="#,##0.00"/>
    </sheet>
    <sheet name="Products" dataset="by_product">
      <column field="category" label="Category"/>
      <column field="sku" label="SKU"/>
      <column field="product" label="Product"/>
      <column field="units" label="Units" format="#,##0"/>
      <column field="revenue" label="Revenue" format="#,##0.00"/>
      <column field="profit" label="Gross profit" format="#,##0.00"/>
      <column field="margin" label="Margin" format="0.0%"/>
    </sheet>
    <sheet name="Regions" dataset="by_region">
      <column field="region" label="Region"/>
      <column field="invoices" label="Invoices"/>
      <column field="revenue" label="Revenue" format="#,##0.00"/>
    </sheet>
    <sheet name="Trend" dataset="trend">
      <column field="month" label="Month" format="MMM yyyy"/>
      <column field="revenue" label="Revenue" format="#,##0.00"/>
      <column field="year_before" label="A year earlier" format="#,##0.00"/>
    </sheet>
  </xlsx>

  <pdf name="monthly-review" page="A4" filename="review-{from:yyyy-MM}">
    <header left="Tidewell Wholesale" right="For the board · {from:MMMM yyyy}"/>
    <footer left="Amounts are in dollars, before tax." right="Page {page} of {pages}"/>

    <heading subtitle="{from:d MMMM} to {period.last_day:d MMMM yyyy}">{title}: {from:MMMM yyyy}</heading>
    <text style="lead">
      We invoiced <b>{totals.revenue:$#,##0}</b> to {totals.customers} customers, against
      {totals.year_before:$#,##0} a year earlier.
    </text>
    <tiles>
      <tile label="Revenue" value="{totals.revenue:$#,##0}"
            compare="{totals.prior_revenue}" note="vs {period.prior_name}"/>
      <tile label="Gross profit" value="{totals.profit:$#,##0}"
            compare="{totals.prior_profit}" note="vs {period.prior_name}"/>
      <tile label="Gross margin" value="{totals.margin:0.0%}" change="difference"
            compare="{totals.prior_margin}" note="vs {period.prior_name}"/>
      <tile label="Average invoice" value="{totals.average:$#,##0}"
            compare="{totals.prior_average}" note="vs {period.prior_name}"/>
    </tiles>
    <chart kind="line" dataset="trend" x="month" y="revenue, year_before"
           names="Last twelve months, A year earlier" xFormat="MMM" format='$#,##0,"k"'
           height="60" title="Revenue by month"/>
    <row>
      <cell>
        <chart kind="horizontal-bar" dataset="by_category" x="category" y="revenue"
               format="$#,##0" height="38" title="Revenue by category"/>
      </cell>
      <cell>
        <chart kind="doughnut" dataset="by_region" x="region" y="revenue"
               format="$#,##0" height="38" title="Revenue by region"/>
      </cell>
    </row>

    <table dataset="top_customers" title="Largest customers" totalLabel="Together"
           empty="Nothing was invoiced in this period.">
      <column field="customer" label="Customer"/>
      <column field="region" label="Region"/>
      <column field="invoices" label="Invoices" total="sum"/>
      <column field="revenue" label="Revenue" format="#,##0.00" total="sum"/>
      <column field="profit" label="Gross profit" format="#,##0.00" total="sum"/>
      <column field="margin" label="Margin" format="0.0%" total="auto"/>
    </table>

    <pageBreak/>
    <table dataset="by_product" groupBy="category" title="Products by category"
           empty="Nothing was invoiced in this period.">
      <column field="product" label="Product"/>
      <column field="units" label="Units" format="#,##0" total="sum"/>
      <column field="revenue" label="Revenue" format="#,##0.00" total="sum"/>
      <column field="profit" label="Gross profit" format="#,##0.00" total="sum"/>
      <column field="margin" label="Margin" format="0.0%" total="auto"/>
    </table>
  </pdf>
</report>
