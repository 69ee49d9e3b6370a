"""Why a layer's scores differ from their due."""
