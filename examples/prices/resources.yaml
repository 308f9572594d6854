kind: Connection
name: prices
url: sqlite:///prices.sqlite
writable: true
---
kind: Load
name: sample-prices
target: prices
steps:
  - name: tables
    once: true
    # Prices are text, as SQLite has no exact decimals of its own.
    script: |
      create table base_prices (item text, category text, level text, price text);
      insert into base_prices values
        ('desk', 'furniture', 'retail', '249.00'), ('desk', 'furniture', 'trade', '199.25'),
        ('lamp', 'furniture', 'retail', '19.99'), ('lamp', 'furniture', 'trade', '14.75'),
        ('pen', 'stationery', 'retail', '1.10');

      create table price_list (
        item text, level text, price text, effective date, primary key (item, level)
      );
      insert into price_list select item, level, price, '2026-01-01' from base_prices;
---
kind: View
name: new-prices
connection: prices
sql: select item, level, price from base_prices where category = 'furniture'
output_columns: ["item:STRING", "level:STRING", "price:DECIMAL(10,2)", "effective:DATE"]
map: |
  emit(input.item, {level = input.level, price = decimal(input.price)})
reduce: |
  for _, old in ipairs(input.values) do
    local price = (old.price * decimal("1.02")):round(2)
    emit({item = input.key, level = old.level, price = price, effective = "2027-04-01"})
  end
summarize: |
  return {items = input.counts.keys, prices = input.counts.output_rows}
---
kind: Load
name: price-rise
target: prices
steps:
  - name: replace-prices
    view: new-prices
    table: price_list
    key: [item, level]
