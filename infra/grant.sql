-- Gives the app's managed identity access to one database. Run it as the server's Microsoft Entra
-- administrator, once in the target and once in each source; running it again does no harm.
--
--   sqlcmd -S SERVER -d DATABASE -G -b -i infra/grant.sql -v Identity=NAME -v ClientId=GUID -v Access=target
--
-- Access is "target" or "source". scripts/deploy prints the command with the values filled in.

SET NOCOUNT ON;
SET XACT_ABORT ON;

DECLARE @identity sysname = N'$(Identity)';
DECLARE @access nvarchar(20) = LOWER(N'$(Access)');
DECLARE @sid varbinary(16) = CONVERT(varbinary(16), TRY_CONVERT(uniqueidentifier, N'$(ClientId)'));
DECLARE @user nvarchar(258) = QUOTENAME(@identity);
DECLARE @sql nvarchar(max) = N'';

IF @access NOT IN (N'source', N'target')
    THROW 50000, N'Access must be source or target.', 1;

IF @sid IS NULL
    THROW 50000, N'ClientId must be a GUID: the identityClientId output of the deployment.', 1;

IF EXISTS (SELECT 1 FROM sys.database_principals WHERE name = @identity AND sid <> @sid)
    THROW 50000, N'A user of this name belongs to another identity. Drop it, or give another Identity name.', 1;

-- With a SID the server need not be allowed to read the directory, as FROM EXTERNAL PROVIDER requires.
-- The SID of a managed identity is its client ID, not its object ID.
IF DATABASE_PRINCIPAL_ID(@identity) IS NULL
    SET @sql += N'CREATE USER ' + @user + N' WITH SID = ' + CONVERT(nvarchar(34), @sid, 1) + N', TYPE = E;';

-- Without VIEW DEFINITION the catalog hides defaults and the formulas of computed columns.
SET @sql += N'ALTER ROLE db_datareader ADD MEMBER ' + @user + N'; GRANT VIEW DEFINITION TO ' + @user + N';';

-- db_ddladmin creates schemas, tables and views, and has the ALTER that TRUNCATE and IDENTITY_INSERT need.
IF @access = N'target'
    SET @sql += N'ALTER ROLE db_datawriter ADD MEMBER ' + @user + N';'
        + N'ALTER ROLE db_ddladmin ADD MEMBER ' + @user + N';';

-- Lets a worker end the sessions of a frozen one. A managed instance has these rights only on the server.
IF @access = N'target' AND SERVERPROPERTY('EngineEdition') = 5
    SET @sql += N'GRANT VIEW DATABASE STATE, KILL DATABASE CONNECTION TO ' + @user + N';';

-- VIEW CHANGE TRACKING cannot be granted on a whole database.
IF @access = N'source'
    SELECT @sql += COALESCE(STRING_AGG(
        CONVERT(nvarchar(max), N'GRANT VIEW CHANGE TRACKING ON SCHEMA::') + QUOTENAME(s.name) + N' TO ' + @user,
        N';'), N'')
    FROM sys.schemas AS s
    WHERE EXISTS (
        SELECT 1
        FROM sys.change_tracking_tables AS tracked
        INNER JOIN sys.tables AS t ON t.object_id = tracked.object_id
        WHERE t.schema_id = s.schema_id
    );

BEGIN TRANSACTION;
EXEC sys.sp_executesql @sql;
COMMIT TRANSACTION;

PRINT @identity + N' may now use ' + DB_NAME() + N' as a ' + @access + N'.';
