"""Rewrites stored modules so that they run under a private package as they did under their own."""

import ast

from cupola.core.statements import dotted_name

# These look a module up by its name, so they must be given the private one.
_TAKE_A_MODULES_NAME = {"__import__", "files", "find_spec", "get_data", "walk_packages"}
_NAME_ATTRIBUTES = {"__name__", "__package__", "__module__"}


class Relocate(ast.NodeTransformer):
    """Points imports of the stored packages at their private copies, and hides those names."""

    def __init__(self, packages: set[str], private: str) -> None:
        self._packages = packages
        self._private = private
        self._keeps_names = False

    def visit_Name(self, node: ast.Name) -> ast.AST:
        """Make a read of the module's name give the name as it was written."""
        is_read = isinstance(node.ctx, ast.Load)
        return self._as_written(node) if is_read and node.id in _NAME_ATTRIBUTES else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Make a read of an object's module name give the name as it was written."""
        self.generic_visit(node)
        is_read = isinstance(node.ctx, ast.Load)
        return self._as_written(node) if is_read and node.attr in _NAME_ATTRIBUTES else node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        """Keep the private name in an assignment to `__module__`."""
        # Pickle finds a function by its `__module__`.
        sets_module = any(dotted_name(target)[-1] == "__module__" for target in node.targets)
        return self._visit_keeping_names(node) if sets_module else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Give each call the form of a module's name that it needs: private or as written."""
        called = dotted_name(node.func)
        if called[-1] in _TAKE_A_MODULES_NAME or called[:2] == ("sys", "modules"):
            return self._visit_keeping_names(node)
        self.generic_visit(node)
        texts = {argument.value for argument in node.args if isinstance(argument, ast.Constant)}
        if called == ("getattr",) and texts & _NAME_ATTRIBUTES:
            return self._as_written(node)
        if not isinstance(node.func, ast.Call) and dotted_name(node.func)[-1] == "import_module":
            node.args = [self._relocated(argument) for argument in node.args]
            for keyword in node.keywords:
                keyword.value = self._relocated(keyword.value)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """Keep the private name in a test of `sys.modules`."""
        looks_up = ast.unparse(node.comparators[-1]) == "sys.modules"
        return self._visit_keeping_names(node) if looks_up else self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        """Point a lookup in `sys.modules` at the private package."""
        self.generic_visit(node)
        if isinstance(node.value, ast.Attribute) and ast.unparse(node.value) == "sys.modules":
            node.slice = self._relocated(node.slice)
        return node

    def _visit_keeping_names(self, node: ast.AST) -> ast.AST:
        before, self._keeps_names = self._keeps_names, True
        self.generic_visit(node)
        self._keeps_names = before
        return node

    def _as_written(self, name: ast.expr) -> ast.expr:
        """Wrap an expression that may give a private module's name, to give the original one."""
        if self._keeps_names:
            return name
        # It has no quotes, since it may stand inside an f-string.
        end = len(self._private)
        is_private = f"name.__class__ is __name__.__class__ and name[:{end}] == __name__[:{end}]"
        rename = f"lambda name: name[{end + 1}:] if {is_private} else name"
        return ast.Call(ast.parse(rename, mode="eval").body, [name], [])

    def _relocated(self, name: ast.expr) -> ast.expr:
        """Wrap an expression that computes a module's name."""
        if isinstance(name, ast.Starred):
            return name
        is_stored = f"f'{{name}}'.partition('.')[0] in {sorted(self._packages)}"
        rename = f"lambda name: '{self._private}.' + name if {is_stored} else name"
        return ast.Call(ast.parse(rename, mode="eval").body, [name], [])

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.ImportFrom:
        """Point an absolute import from a stored package at the private package."""
        if node.level == 0 and (node.module or "").partition(".")[0] in self._packages:
            node.module = f"{self._private}.{node.module}"
        return node

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        """Import a stored package through the private one, and bind its usual name."""
        lines = []
        for alias in node.names:
            package = alias.name.partition(".")[0]
            if package not in self._packages:
                lines.append(f"import {ast.unparse(alias)}")
                continue
            lines.append(f"import {self._private}.{ast.unparse(alias)}")
            if not alias.asname:
                lines.append(f"from {self._private} import {package}")
        return ast.parse("\n".join(lines)).body
