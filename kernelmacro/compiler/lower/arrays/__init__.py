"""Array expressions. Each builds a `Lazy` array, which is computed only where it is named, stored or reduced."""
