"""What every kind of fit shares: `Fit`, `Curve`, storage and the style of plots."""
