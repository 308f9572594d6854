<report name="plain-export" title="Invoice lines"
        description="The rows of one query, as CSV and as a workbook.">
  <parameter name="from" type="DATE" default="1900-01-01" label="First day"/>
  <parameter name="until" type="DATE" default="9999-12-31" label="Day after the last"/>

  <source name="lines" connection="sample" src="lines.sql" key="line_id" order="line_id"/>

  <csv name="invoice-lines" dataset="lines" storage="FILE"/>
  <xlsx name="invoice-lines" storage="FILE" dates="typed">
    <sheet name="Invoice lines" dataset="lines"/>
  </xlsx>
</report>
