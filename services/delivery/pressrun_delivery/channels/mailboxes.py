"""Email addresses, as people write them."""

from email.errors import MessageError
from email.headerregistry import Address
from email.policy import default

from pressrun.definition.problems import quoted
from pressrun.runtime.errors import InvalidArgument


def parse_mailbox(written: str) -> Address:
    """Exactly one address, with its domain in ASCII."""
    try:
        header = default.header_factory("To", written.strip())
        (address,) = header.addresses
        is_plain = written.strip().isprintable() and address.display_name.isprintable()
        # A dot in a name, as in "J. Doe", counts as a defect. One in the address itself raises.
        plain = Address(addr_spec=address.addr_spec)
        if is_plain and plain.domain and _is_whole(written, address):
            domain = plain.domain.encode("idna").decode()
            return Address(address.display_name, plain.username, domain)
    # The standard library's parser fails in all these ways.
    except (ValueError, MessageError, IndexError, AttributeError, TypeError, RecursionError):
        pass
    raise InvalidArgument(
        "BAD_EMAIL_ADDRESS",
        f"{quoted(written)} is not one email address. Write finance@example.com or "
        '"Finance, Europe" <finance@example.com>, with only ASCII before the @.',
    )


def _is_whole(written: str, address: Address) -> bool:
    """The parser drops what follows an address, such as a second one after a semicolon."""
    spec = address.addr_spec
    return written.strip() == spec or (
        written.strip().endswith(f"<{spec}>")
        and written.count("@") == f"{address.display_name}{spec}".count("@")
    )
