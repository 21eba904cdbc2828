"""The analyses of ``dp`` mode. Every statistic here bounds what one person adds, whatever its query holds."""
