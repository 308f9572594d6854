"""Reports: drafts, versions, and packages on their way in and out."""
