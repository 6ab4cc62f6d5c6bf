"""`branchwork ui`: a read-only web server over one store. Its pages extend the report's templates."""
