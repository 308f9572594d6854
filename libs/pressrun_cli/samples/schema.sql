-- Money is in whole cents, and dates are yyyy-MM-dd text.
create table regions (
    id integer primary key,
    name text not null unique
);
create table customers (
    id integer primary key,
    name text not null unique,
    region_id integer not null references regions,
    street text not null,
    town text not null,
    payment_days integer not null
);
create table categories (
    id integer primary key,
    name text not null unique
);
create table products (
    id integer primary key,
    sku text not null unique,
    name text not null,
    category_id integer not null references categories,
    price_cents integer not null,
    cost_cents integer not null
);
create table invoices (
    id integer primary key,
    number text not null unique,
    customer_id integer not null references customers,
    issued date not null,
    due date not null,
    net_cents integer not null,
    tax_cents integer not null,
    total_cents integer not null
);
create table invoice_lines (
    id integer primary key,
    invoice_id integer not null references invoices,
    product_id integer not null references products,
    quantity integer not null,
    price_cents integer not null,
    discount_percent integer not null,
    net_cents integer not null,
    cost_cents integer not null
);
create table payments (
    id integer primary key,
    invoice_id integer not null references invoices,
    paid date not null,
    amount_cents integer not null
);

create index invoices_by_customer on invoices (customer_id);
create index lines_by_invoice on invoice_lines (invoice_id);
create index payments_by_invoice on payments (invoice_id);
