"""What every report shares: the page shell, numbers, charts and overlays."""
