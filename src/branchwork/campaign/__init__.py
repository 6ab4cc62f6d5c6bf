"""Running a campaign: prepare it, open its ledger, run the loop, conclude. No Prefect."""
