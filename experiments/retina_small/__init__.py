"""Making weights for the backbone `retina-small` from a folder of scans."""
