"""GitHub's side: events, the comment, issues, artifacts and a pull request's files."""
