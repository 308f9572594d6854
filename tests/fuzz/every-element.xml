<!-- Each child after the sources is a case of its own: see `samples.small_reports`. -->
<report name="every-element" title="Sales" timeZone="Europe/London" outputRetentionDays="7">
  <parameter name="from" type="DATE" default="2027-01-01"/>
  <parameter name="days" type="INTEGER" default="400" label="Days"/>
  <parameter name="least" type="DECIMAL" default="0.01"/>
  <parameter name="regions" type="STRING" list="true"><default>North</default></parameter>
  <source name="o" view="orders" mainDate="at"/>
  <source name="c" view="customers"/>

  <case>
    <query name="q" limit="3" maxJoinedRows="100">
      <from dataset="o"/>
      <join dataset="c" as="k" kind="left" on="o.customer = k.id"/>
      <calculate name="net">amount * (1 - :least)</calculate>
      <filter field="k.region" op="in" parameter="regions"/>
      <filter field="at" op="last-days" parameter="days"/>
      <filter field="note" op="not-contains" value="x" ignoreCase="true"/>
      <column field="o.id" name="number"/>
      <column field="net"/>
      <sort field="net" direction="desc"/>
    </query>
    <csv name="rows" dataset="q" separator=";" byteOrderMark="true" filename="rows-{from:yyyy-MM}">
      <column field="net" label="Net" format="#,##0.00"/>
    </csv>
  </case>
  <case>
    <query name="q" maxDatasetRows="4" maxResultRows="3" keepFirst="true">
      <from dataset="o"/>
      <filter field="due" op="between" parameter="from" to="2027-12-31"/>
      <filter field="id" op="not-in"><value>7</value></filter>
      <filter field="rate" op="ge" value="0.1"/>
      <filter field="paid" op="not-empty"/>
      <group field="note"/>
      <group name="month" field="at" by="month"/>
      <measure name="total">SUM(amount)</measure>
      <measure name="mean">total / COUNT()</measure>
      <sort field="month"/>
    </query>
    <xlsx name="book" dates="typed" storage="FILE">
      <sheet name="Pivot" dataset="q">
        <pivot rows="note" columns="month" values="mean" format="0.00" columnFormat="MMM yyyy"/>
      </sheet>
      <sheet name="Orders" dataset="o">
        <column field="at" label="At" format="d MMM yyyy HH:mm" width="20"/>
        <column field="amount" format="0.##"/>
      </sheet>
    </xlsx>
  </case>
  <case>
    <query name="q">
      <from dataset="o"/>
      <group field="paid"/>
      <group name="weekday" field="due" by="day-of-week"/>
      <measure name="middle">MEDIAN(amount)</measure>
      <measure name="buyers">COUNT(DISTINCT customer)</measure>
      <filter field="buyers" op="lt" value="9"/>
    </query>
    <pdf name="totals">
      <pivot dataset="q" rows="paid" columns="weekday" values="middle, buyers" totalLabel="All"/>
      <table dataset="q" groupBy="paid"><column field="middle" total="auto"/></table>
      <chart kind="area" dataset="q" x="weekday" y="buyers" series="paid" stacked="true"/>
    </pdf>
  </case>
  <case>
    <pdf name="words" page="A5" orientation="landscape" margin="10 12" accent="#1F5A8C" fontSize="9">
      <header left="{title}" center="{regions}" right="{from:MMMM yyyy}"/>
      <footer right="Page {page} of {pages}"/>
      <heading level="2" subtitle="Since {from}" align="center">Sales</heading>
      <text style="note" align="right">At least <b>{least:0.00}</b><br/><i>a day</i></text>
      <tiles columns="2">
        <tile label="Days" value="{days:#,##0}" compare="{least}" change="percent" good="down" note="vs"/>
      </tiles>
      <details align="left"><detail label="From" strong="true">{from}</detail></details>
      <spacer height="5"/><rule/><pageBreak/>
      <image src="logo.png" width="20" align="right"/>
    </pdf>
  </case>
  <case>
    <pdf name="tables" page="Letter" margin="18">
      <section dataset="c" by="id" with="o.customer" newPage="false" empty="Nobody.">
        <heading>{c.region}</heading>
        <table dataset="o" groupBy="paid" title="Orders" totalLabel="All" empty="None.">
          <column field="note" label="Note" align="left" width="40" totalText="{days}"/>
          <column field="amount" format="#,##0.00" total="sum"/>
          <column field="rate" format="0.0%" total="average"/>
          <column field="due" format="d MMM" total="max"/>
        </table>
      </section>
    </pdf>
  </case>
  <case>
    <pdf name="charts">
      <chart kind="line" dataset="o" x="due" y="amount, rate" names="Amount, Rate" xFormat="MMM"
             format="0.0" height="60" legend="true" values="true" title="By day"/>
      <row>
        <cell share="3"><chart kind="horizontal-bar" dataset="o" x="note" y="amount"/></cell>
        <cell share="2"><chart kind="pie" dataset="c" x="region" y="id" empty="None."/></cell>
      </row>
    </pdf>
  </case>
</report>
