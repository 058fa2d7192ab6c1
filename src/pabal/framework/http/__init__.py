"""What every HTTP route shares: declaration, body limits, errors and the OpenAPI document."""
