def troubles(findings):
    """The check and level of all that is not well, each of which must say how to fix it."""
    bad = [finding for finding in findings if finding.level != "ok"]
    assert all(finding.fix for finding in bad)
    return sorted((finding.check, finding.level) for finding in bad)


def about(findings, check):
    [finding] = [each for each in findings if each.check == check and each.level != "ok"]
    return finding
