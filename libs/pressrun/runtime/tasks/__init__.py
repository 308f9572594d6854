"""Work that a service hands to its workers, under leased claims."""
