<report name="invoice" title="Invoice" description="One invoice, ready to send to its customer.">
  <parameter name="number" type="STRING" required="false" label="Invoice number"/>

  <source name="stored" connection="sample" src="invoice.sql"/>

  <query name="invoice">
    select distinct number, customer, street, town,
           cast(issued as date) as issued, cast(due as date) as due,
           cast(net_cents as decimal(14, 0)) * 0.01 as net,
           cast(tax_cents as decimal(14, 0)) * 0.01 as tax,
           cast(total_cents as decimal(14, 0)) * 0.01 as total,
           cast(paid_cents as decimal(14, 0)) * 0.01 as paid,
           total - paid as balance
    from stored
  </query>
  <query name="lines">
    select sku, product, quantity,
           cast(price_cents as decimal(14, 0)) * 0.01 as price,
           cast(nullif(discount_percent, 0) as decimal(3, 0)) * 0.01 as discount,
           cast(line_cents as decimal(14, 0)) * 0.01 as amount
    from stored
    order by line_id
  </query>

  <prepare>
    if #input.datasets.invoice == 0 then
      error("There is no invoice " .. (input.parameters.number or "yet"))
    end
    return input
  </prepare>

  <pdf name="invoice" page="A4" margin="22" filename="{invoice.number}">
    <footer left="Tidewell Wholesale · {invoice.number}" right="Page {page} of {pages}"/>
    <row>
      <cell><heading subtitle="{invoice.number}">Invoice</heading></cell>
      <cell>
        <text align="right"><b>Tidewell Wholesale</b><br/>12 Harbour Sheds<br/>Port Ellery</text>
      </cell>
    </row>
    <spacer height="4"/>
    <row>
      <cell share="3">
        <text style="small">Bill to</text>
        <text><b>{invoice.customer}</b><br/>{invoice.street}<br/>{invoice.town}</text>
      </cell>
      <cell share="2">
        <details align="right">
          <detail label="Issued">{invoice.issued:d MMMM yyyy}</detail>
          <detail label="Due">{invoice.due:d MMMM yyyy}</detail>
        </details>
      </cell>
    </row>
    <spacer height="2"/>
    <table dataset="lines">
      <column field="sku" label="Item"/>
      <column field="product" label="Description"/>
      <column field="quantity" label="Quantity" format="#,##0"/>
      <column field="price" label="Unit price" format="#,##0.00"/>
      <column field="discount" label="Discount" format="0%"/>
      <column field="amount" label="Amount" format="#,##0.00"/>
    </table>
    <row>
      <cell share="3"/>
      <cell share="2">
        <details align="right">
          <detail label="Subtotal">{invoice.net:$#,##0.00}</detail>
          <detail label="Tax">{invoice.tax:$#,##0.00}</detail>
          <detail label="Total">{invoice.total:$#,##0.00}</detail>
          <detail label="Paid">{invoice.paid:$#,##0.00}</detail>
          <detail label="Amount due" strong="true">{invoice.balance:$#,##0.00}</detail>
        </details>
      </cell>
    </row>
    <spacer height="8"/>
    <text style="note">
      Payment is due by <b>{invoice.due:d MMMM yyyy}</b>, quoting <b>{invoice.number}</b>.
      Thank you for your order.
    </text>
  </pdf>
</report>
